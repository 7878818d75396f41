"""The `torch.compile` back end: from a graph that Dynamo captured to a function that runs it."""

import functools
import operator
import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_arg
from torch.nn import functional

from kstamp.torch._dynamo import finish_capture_exactly, guard_methods
from kstamp.torch._lower import OFF_THE_GPU, Lowering, name_of
from kstamp.torch._plans import compiling_together, thread_state
from kstamp.torch._report import ConvolutionRun, GraphRun, LeftOp, record


def _module_path(node: fx.Node) -> str:
    """From the captured module to the one that made the call."""
    path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
    return re.sub(r"^\w\['\w+'\]\.?", "", path)  # It begins as "L['self'].layer1".


def _left_ops(lowering: Lowering) -> list[LeftOp]:
    """Those that launch something: no views, and no arithmetic on sizes."""
    return [
        LeftOp(_module_path(node), name_of(node), lowering.reason_for(node))
        for node in lowering.graph.nodes
        if node.op in ("call_function", "call_method")
        and node not in lowering.added
        and isinstance(node.meta.get("example_value"), Tensor | tuple | list)
        and (lowering.calls[node].launches if node in lowering.calls else node.target is not operator.getitem)
    ]


class _LoweredGraph:
    """Runs a graph, says that it did, and compiles all of its kernels together when the first is missing."""

    def __init__(self, module: fx.GraphModule, lowering: Lowering) -> None:
        module.recompile()
        # Or `forward` would call the module, and with that any global hooks.
        _LazyGraphModule.force_recompile(module)
        self._forward = module.forward
        self._lowering = lowering
        self._inputs = [
            node.meta.get("example_value") for node in module.graph.nodes if node.op == "placeholder"
        ]
        self._left = _left_ops(lowering)
        self._frame = torch._guards.CompileContext.current_compile_id().frame_id

        places = {id(value): place for place, value in enumerate(self._inputs)}
        known = [convolution for convolution in lowering.convolutions if id(convolution.weight) in places]
        self._convolutions = [ConvolutionRun(_module_path(node), steps) for node, _, steps in known]
        # A graph with no convolution is told from another model's by any parameter.
        parameters = [value for value in self._inputs if isinstance(value, torch.nn.Parameter)]
        self._watched = [
            places[id(weight)] for weight in [weight for _, weight, _ in known] or parameters[:1]
        ]

    def __call__(self, *arguments: Any) -> Any:
        weights = [weakref.ref(arguments[place]) for place in self._watched]
        model = id(arguments[self._watched[0]]) if weights else None
        record(GraphRun(self._convolutions, weights, self._left), (self._frame, model))
        outer = thread_state.before_compiling
        thread_state.before_compiling = functools.partial(self._compile, arguments)
        try:
            return self._forward(*arguments)
        finally:
            thread_state.before_compiling = outer

    def _compile(self, arguments: Sequence[Any]) -> None:
        """Makes kstamp's calls, and no other, on meta tensors of this call's shapes."""
        pairs = zip(self._inputs, arguments, strict=True)
        symbols = {size.node.expr: argument for size, argument in pairs if isinstance(size, torch.SymInt)}
        lowering = self._lowering
        results: dict[fx.Node, Any] = {}

        def stand_in(node: fx.Node) -> Any:
            if node in results:
                return results[node]
            value = lowering.calls[node].value
            return value and value.stand_in(symbols)

        for gpu in set(lowering.added.values()):
            with compiling_together(gpu), torch.no_grad():
                for node in (node for node in lowering.graph.nodes if lowering.added.get(node) == gpu):
                    # A call that fails here compiles alone when it runs, or raises there.
                    with suppress(Exception):
                        args, kwargs = map_arg((node.args, node.kwargs), stand_in)
                        results[node] = node.target(*args, **kwargs)


def _is_training_norm(node: fx.Node) -> bool:
    if node.target is not functional.batch_norm:
        return False
    names = ("input", "running_mean", "running_var", "weight", "bias", "training")
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return bool(given.get("training")) and given["running_mean"] is not None


def compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="kstamp")` calls for each graph."""
    if settings:
        raise ValueError(
            f"the kstamp back end takes no {' or '.join(settings)}; leave that out of torch.compile"
        )
    nodes = list(module.graph.nodes)
    if finish_capture_exactly() and any(name_of(node) == "autograd_function_apply" for node in nodes):
        # The one exception by which a back end can ask for a new capture.
        raise TensorifyScalarRestartAnalysis(restart_reason="kstamp does not capture an autograd.Function")
    guard_methods()
    if any(map(_is_training_norm, nodes)):
        warnings.warn(
            "kstamp: batch-norms in training mode run in PyTorch. Call eval() to infer.", stacklevel=1
        )
    lowering = Lowering(module)
    if not lowering.added and OFF_THE_GPU in lowering.reasons.values():
        warnings.warn("kstamp: the model is not on a GPU, so it runs in PyTorch", stacklevel=1)
    return _LoweredGraph(module, lowering)
