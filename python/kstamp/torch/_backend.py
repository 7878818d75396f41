"""The `torch.compile` back end: from a graph that Dynamo captured to a function that runs it."""

import functools
import operator
import re
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import callback_handler, config
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_compiler
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_arg
from torch.nn import functional

from kstamp.torch import _graph_ops
from kstamp.torch._lower import Lowering, lower_for_inference, lower_with_gradient
from kstamp.torch._nodes import OFF_THE_GPU, name_of, stand_in, value_of
from kstamp.torch._plans import compiling_together, thread_state
from kstamp.torch._report import GraphRun, LeftOp, record

STRICT_GUARDS = {"skip_nnmodule_hook_guards": False, "skip_tensor_guards_with_matching_dict_tags": False}
"""By default Dynamo overlooks a hook that is added later, and a parameter's new type or `requires_grad`."""


def _guard_strictly() -> None:
    """Dynamo builds a graph's guards after its back end returns, so the settings last until it has done so."""
    if all(getattr(config, name) == value for name, value in STRICT_GUARDS.items()):
        return
    patched = ExitStack()
    patched.enter_context(config.patch(STRICT_GUARDS))

    def restore(_: object) -> None:
        callback_handler.remove_end_callback(restore)
        patched.close()

    callback_handler.register_end_callback(restore)


def _left_ops(lowering: Lowering) -> list[LeftOp]:
    """Those that launch something: no views, and no arithmetic on sizes."""
    left = []
    for node in lowering.graph.nodes:
        is_call = node.op in ("call_function", "call_method") and node.target is not operator.getitem
        is_work = isinstance(value_of(node), Tensor | tuple | list) and not getattr(
            node.target, "is_view", False
        )
        if is_call and is_work and node not in lowering.calls:
            # As "L['self'].layer1.0.conv1".
            path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
            left.append(
                LeftOp(re.sub(r"^\w\['\w+'\]\.?", "", path), name_of(node), lowering.reason_for(node))
            )
    return left


class _LoweredGraph:
    """Runs a graph, says that it did, and compiles all of its kernels together when the first is missing."""

    def __init__(self, module: fx.GraphModule, lowering: Lowering) -> None:
        module.recompile()
        # Or `forward` would call the module, and with that any global hooks.
        _LazyGraphModule.force_recompile(module)
        self._forward = module.forward
        self._lowering = lowering
        self._inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._left = _left_ops(lowering)
        self._frame = torch._guards.CompileContext.current_compile_id().frame_id

        convolutions = [(source, steps) for source, steps in lowering.convolutions if source is not None]
        self._steps = [steps for _, steps in convolutions]
        # A graph with no convolution is told from another model's by any tensor that it reads.
        watched = [source for source, _ in convolutions] or [
            node for node in self._inputs if isinstance(value_of(node), torch.nn.Parameter)
        ][:1]
        self._watched = list(map(self._inputs.index, watched))

    def __call__(self, *arguments: Any) -> Any:
        weights = [weakref.ref(arguments[place]) for place in self._watched]
        model = id(arguments[self._watched[0]]) if weights else None
        record(GraphRun(weights, self._steps, self._left), (self._frame, model))
        outer, thread_state.before_compiling = (
            thread_state.before_compiling,
            functools.partial(self._compile, arguments),
        )
        try:
            return self._forward(*arguments)
        finally:
            thread_state.before_compiling = outer

    def _compile(self, arguments: Sequence[Any]) -> None:
        """Makes kstamp's calls, and no other, on meta tensors of this call's shapes."""
        symbols = {
            value_of(node).node.expr: argument
            for node, argument in zip(self._inputs, arguments, strict=True)
            if isinstance(value_of(node), torch.SymInt)
        }
        results: dict[fx.Node, Any] = {}

        def meta(node: fx.Node) -> Any:
            return results[node] if node in results else stand_in(node, symbols)

        calls = self._lowering.calls
        for gpu in set(calls.values()):
            with compiling_together(gpu), torch.no_grad():
                for node in self._lowering.graph.nodes:
                    # A call that fails here compiles alone when it runs, or raises there.
                    with suppress(Exception):
                        if calls.get(node) == gpu:
                            results[node] = node.target(
                                *map_arg(node.args, meta), **map_arg(node.kwargs, meta)
                            )


def _lowered(lower: Callable[[fx.Graph], Lowering], module: fx.GraphModule, *_: Any) -> _LoweredGraph:
    lowering = lower(module.graph)
    if not lowering.calls and OFF_THE_GPU in lowering.reasons.values():
        warnings.warn("kstamp: the model is not on a GPU, so it runs in PyTorch", stacklevel=1)
    return _LoweredGraph(module, lowering)


def _is_training_norm(node: fx.Node) -> bool:
    if node.target is not functional.batch_norm:
        return False
    given = dict(
        zip(("input", "running_mean", "running_var", "weight", "bias", "training"), node.args, strict=False)
    )
    given |= node.kwargs
    return bool(given.get("training")) and given["running_mean"] is not None


def _records_gradient(node: fx.Node) -> bool:
    return node.op != "placeholder" and getattr(value_of(node), "grad_fn", None) is not None


def compile_graph(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """What `torch.compile(model, backend="kstamp")` calls for each graph."""
    _guard_strictly()
    nodes = list(module.graph.nodes)
    calls = [node for node in nodes if node.op == "call_function"]
    if any(map(_is_training_norm, calls)):
        warnings.warn(
            "kstamp: batch-norms in training mode run in PyTorch. Call eval() to infer.", stacklevel=1
        )
    if any(map(_records_gradient, nodes)):
        return _lowered(lower_with_gradient, module)
    # Tracing to ATen takes seconds, and would find nothing.
    if not any("conv" in name_of(node) or "max_pool" in name_of(node) for node in calls):
        return _LoweredGraph(module, Lowering(module.graph, has_gradient=False))

    for node in calls:
        if node.target is functional.interpolate:
            node.target = _graph_ops.interpolate
    module.recompile()
    compiler = aot_autograd(
        inference_compiler=make_boxed_compiler(functools.partial(_lowered, lower_for_inference)),
        fw_compiler=make_boxed_compiler(lambda aten_module, _: aten_module.forward),
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled
