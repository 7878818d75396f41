"""The `torch.compile` back end: from a graph that Dynamo captured to a function that runs it."""

import functools
import re
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import TensorifyScalarRestartAnalysis

from kstamp._error import Error
from kstamp.torch import _sizes
from kstamp.torch._aten import Trace, name_of
from kstamp.torch._class_guards import guard_classes
from kstamp.torch._dynamo import (
    finish_capture_exactly,
    guard_environment,
    guard_orders,
    is_captured_otherwise,
)
from kstamp.torch._lower import Convolution, Lowering, is_size_input, picker, swap_inner_convolutions
from kstamp.torch._op import is_transformed
from kstamp.torch._partition import IMAGE_OPS, Partition
from kstamp.torch._plans import thread_state
from kstamp.torch._report import ConvolutionRun, GraphRun, LeftOp, record
from kstamp.torch._tensor_guards import DeferredCheck, guard_tensors_at_once, may_defer_checks
from kstamp.torch._training import lower_for_training
from kstamp.torch._training_graphs import trains, updated_statistics
from kstamp.torch._translate import OFF_THE_GPU, Refusal, Sizes

_MOST_SIZES = 4096


def _module_path(node: fx.Node) -> str:
    """From the captured module to the one that made the call."""
    path, _ = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", None))
    return re.sub(r"^\w\['\w+'\]\.?", "", path)  # It begins as "L['self'].layer1".


class _Runner:
    """Runs one lowering of a graph, and says that it did."""

    def __init__(
        self, lowering: Lowering, inputs: Sequence[Any], inner: Sequence[Convolution], frame: object
    ) -> None:
        self.lowering = lowering
        self.left = [LeftOp(_module_path(node), name_of(node), reason) for node, reason in lowering.left()]
        self._frame = frame
        places = {id(value): place for place, value in enumerate(inputs)}
        known = [each for each in (*lowering.convolutions, *inner) if id(each.weight) in places]
        self._convolutions = [ConvolutionRun(_module_path(node), steps) for node, _, steps in known]
        # A graph with no convolution is told from another model's by any parameter.
        parameters = [value for value in inputs if isinstance(value, torch.nn.Parameter)]
        watched = [weight for _, weight, _ in known] or parameters[:1]
        self._watched = picker([places[id(weight)] for weight in watched])

    def __call__(self, arguments: Sequence[Any], sizes: Callable[[], Sizes]) -> Any:
        weights = list(map(weakref.ref, self._watched(arguments)))
        model = id(weights[0]()) if weights else None
        record(GraphRun(self._convolutions, weights, self.left), (self._frame, model))
        outer = thread_state.before_compiling
        thread_state.before_compiling = lambda: self.lowering.compile_drop_ins(sizes())
        try:
            return self.lowering.forward(*arguments)
        finally:
            thread_state.before_compiling = outer


class _CompiledGraph:
    """Has kernels of their own for its first few image sizes, and kernels that the others share."""

    def __init__(self, module: fx.GraphModule, freezes: bool) -> None:
        nodes = list(module.graph.nodes)
        self._module, self._freezes = module, freezes
        self._frame = torch._guards.CompileContext.current_compile_id().frame_id
        self._inputs = [node.meta.get("example_value") for node in nodes if node.op == "placeholder"]
        self._size_places = [place for place, node in enumerate(nodes) if is_size_input(node)]
        self._inner = swap_inner_convolutions(module)
        names = [name_of(node) for node in nodes if node.op == "call_function"]
        self._trace = (
            Trace(module.graph) if any(word in name for name in names for word in IMAGE_OPS) else None
        )
        self._runners: dict[bool | None, _Runner] = {}
        self._by_numbers: dict[tuple[int, ...], _Runner] = {}
        self._image_sizes: set[tuple[int, ...]] = set()
        self.usual = self._runner(False)
        self._check_weights: Callable[[Sequence[Any]], None] | None = None

    def __call__(self, *arguments: Any) -> Any:
        numbers = tuple(arguments[place] for place in self._size_places)
        if is_transformed():  # No guard notices forward-mode autograd, and a part would drop the tangents.
            runner = self._runner(None)
        else:
            runner = self._by_numbers.get(numbers) or self._choose(numbers)
        if self._check_weights and runner is not self.usual:
            self._check_weights(arguments)
        return runner(arguments, functools.partial(self._sizes, numbers))

    def defer_checks(self) -> DeferredCheck | None:
        """Takes over from the guard the weights of a part that runs before anything else."""
        part = self.usual.lowering.first_part
        placeholders = [node for node in self._module.graph.nodes if node.op == "placeholder"]
        weights = part.fixed_weights() if part else {}
        # A barrier may turn gradients on, for which the part's key lacks `requires_grad`.
        if not (part and weights and self._trace) or any(c.is_barrier for c in self._trace.calls.values()):
            return None
        check = DeferredCheck(list(weights))
        of_part, of_graph = picker(list(weights.values())), picker(list(map(placeholders.index, weights)))
        part.before_learning = lambda tensors: check.verify(of_part(tensors))
        self._check_weights = lambda arguments: check.verify(of_graph(arguments))
        return check

    def offer_to_inductor(self, example_inputs: Sequence[Any], is_forced: bool) -> None:
        trace = self._trace or Trace(self._module.graph)
        lowering = lower_for_training(self._module, trace, example_inputs, is_forced)
        if isinstance(lowering, str):
            self.usual.left.insert(0, LeftOp("", "forward", lowering))
            return
        self.usual = _Runner(lowering, self._inputs, self._inner, self._frame)
        self._runners = dict.fromkeys((False, True, None), self.usual)
        self._size_places = []  # Its one lowering serves all sizes.

    def _sizes(self, numbers: Sequence[int]) -> Sizes:
        return Sizes(
            [(self._inputs[place], value) for place, value in zip(self._size_places, numbers, strict=True)]
        )

    def _runner(self, shares_kernels: bool | None) -> _Runner:
        """None stands for a graph with no parts."""
        if shares_kernels not in self._runners:
            has_parts = self._trace is not None and shares_kernels is not None
            partition = Partition(self._trace, bool(shares_kernels)) if self._trace and has_parts else None
            lowering = Lowering(self._module, self._trace, partition, self._freezes)
            self._runners[shares_kernels] = _Runner(lowering, self._inputs, self._inner, self._frame)
        return self._runners[shares_kernels]

    def _choose(self, numbers: tuple[int, ...]) -> _Runner:
        """Compiles all of the graph's parts together, before any of it runs."""
        extents = [extent for part in self.usual.lowering.parts.values() for extent in part.image_extents()]
        image_size = tuple(self._sizes(numbers)(extents))
        if len(self._image_sizes) < _sizes.MOST_FIXED_SIZES:
            self._image_sizes.add(image_size)
        is_shared = image_size not in self._image_sizes
        missing = None
        # The process that warmed the cache may have met the sizes in another order.
        for shares_kernels in (is_shared, not is_shared, None):
            if shares_kernels is None and missing:
                raise missing
            runner = self._runner(shares_kernels)
            try:
                runner.lowering.compile_parts(numbers)
                break
            except Refusal:
                continue
            except Error as error:
                if error.kind not in ("not_cached", "no_compiler", "unsupported"):
                    raise
                missing = missing or (error if error.kind != "unsupported" else None)
        if len(self._by_numbers) == _MOST_SIZES:
            self._by_numbers.clear()
        self._by_numbers[numbers] = runner
        return runner


def _read_options(options: Mapping[str, Any]) -> tuple[bool, bool | None]:
    if not all(name in ("freeze", "inductor") and isinstance(value, bool) for name, value in options.items()):
        raise ValueError(
            f'the kstamp back end\'s options are "freeze" and "inductor", True or False, but it got {options}'
        )
    return options.get("freeze", False), options.get("inductor")


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="kstamp")` calls for each graph."""
    if settings:
        raise ValueError(
            f"the kstamp back end takes no {' or '.join(settings)}; leave that out of torch.compile"
        )
    freezes, uses_inductor = _read_options(options or {})
    nodes = list(module.graph.nodes)
    if finish_capture_exactly() and any(map(is_captured_otherwise, nodes)):
        # The one exception by which a back end can ask for a new capture.
        raise TensorifyScalarRestartAnalysis(restart_reason="kstamp captures with its own settings")
    guard_classes()
    guard_orders()
    guard_environment()
    compiled = _CompiledGraph(module, freezes)
    guard_tensors_at_once(compiled.defer_checks() if may_defer_checks() else None)
    lowering = compiled.usual.lowering
    if trains(module.graph, lowering):
        if uses_inductor is not False:
            compiled.offer_to_inductor(example_inputs, bool(uses_inductor))
    elif any(map(updated_statistics, nodes)):
        warnings.warn(
            "kstamp: batch-norms in training mode run in PyTorch. Call eval() to infer.", stacklevel=1
        )
    if (
        not lowering.parts
        and not lowering.drop_ins
        and any(op.reason == OFF_THE_GPU for op in compiled.usual.left)
    ):
        warnings.warn("kstamp: the model is not on a GPU, so it runs in PyTorch", stacklevel=1)
    return compiled
