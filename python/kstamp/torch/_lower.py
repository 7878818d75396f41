"""Makes a graph like Dynamo's, with kstamp's parts and convolutions in it."""

import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.fx._lazy_graph_module import _LazyGraphModule

from kstamp._error import Error
from kstamp.torch._aten import Call, Trace, Value, values_in
from kstamp.torch._drop_ins import DROP_INS
from kstamp.torch._launch import DEVICE, FLOATS
from kstamp.torch._part import Numbers, Part, Tensors
from kstamp.torch._partition import NO_IMAGE_OP, Partition, Segment
from kstamp.torch._plans import PlanKey, compiling_together, make_plans
from kstamp.torch._translate import OFF_THE_GPU, Refusal, Sizes


class Convolution(NamedTuple):
    node: fx.Node
    weight: Any
    """The fake tensor of the graph's input that the weight most directly comes from, or None."""
    steps: tuple[str, ...] | None
    """None if it stays with PyTorch."""


def _nearest_input(node: fx.Node) -> Any:
    queue = [node]
    for ancestor in queue:
        if ancestor.op == "placeholder" and isinstance(value := ancestor.meta.get("example_value"), Tensor):
            return value
        queue += [earlier for earlier in ancestor.all_input_nodes if earlier not in queue]
    return None


def _why_no_kernel_takes(node: fx.Node) -> str | None:
    operands = [operand.meta.get("example_value") for operand in node.all_input_nodes]
    for tensor in (operand for operand in operands if isinstance(operand, Tensor)):
        if tensor.device.type != DEVICE:
            return OFF_THE_GPU
        if tensor.dtype not in FLOATS or tensor.layout != torch.strided or type(tensor) is not FakeTensor:
            return "its tensors are not plain, dense tensors of float16, bfloat16, float32 or float64"
    return None


def _is_convolution(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target in DROP_INS


def _as_drop_in(node: fx.Node) -> Convolution:
    """The drop-in function has a gradient, but here no epilogue."""
    given = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
    steps = None if _why_no_kernel_takes(node) else ("bias",) * (given.get("bias") is not None)
    return Convolution(node, _nearest_input(given["weight"]), steps)


def swap_inner_convolutions(module: fx.GraphModule) -> list[Convolution]:
    """In the bodies of `checkpoint`, `cond` and their like, in place."""
    convolutions = []
    for inner in module.modules():
        if inner is not module and isinstance(inner, fx.GraphModule):
            for node in filter(_is_convolution, inner.graph.nodes):
                convolutions.append(_as_drop_in(node))
                if convolutions[-1].steps is not None:
                    node.target = DROP_INS[node.target]
            inner.recompile()
    return convolutions


def _fused_convolutions(segment: Segment, launches: Sequence[tuple[str, list[str]]]) -> Iterator[Convolution]:
    rows = [(json.loads(row), nodes) for row, nodes in launches]
    steps_by_node: dict[str, tuple[str, ...]] = {}
    for row, nodes in rows:
        if row["op"] in ("conv", "conv_transpose"):
            names = [step if isinstance(step, str) else next(iter(step)) for step in row.get("epilogue", [])]
            steps = tuple("scale_shift" if name == "batch_norm" else name for name in names)
            steps_by_node |= dict.fromkeys(nodes, steps)
    for node, call in segment.calls.items():
        if node.name in steps_by_node and any(op.name == "convolution" for op in call.ops):
            weight = node.args[1] if len(node.args) > 1 else node.kwargs["weight"]
            yield Convolution(node, _nearest_input(weight), steps_by_node[node.name])


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Takes those items of a sequence, which for a model's hundreds of weights is no job for bytecode."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return lambda items: tuple(items[place] for place in places)


def _is_pure_view(node: fx.Node, call: Call) -> bool:
    return not call.launches and (bool(call.ops) or node.target is operator.getitem)


def _on_arguments(part: Part, segment: Segment, given: Sequence[fx.Node]) -> Callable[..., Tensors]:
    """`given` has the graph's inputs, and then those of the part that the graph computes."""
    places = {node: place for place, node in enumerate(given)}
    pick = picker([places[value.node] for value in segment.inputs])

    def run(numbers: Numbers, arguments: tuple[Any, ...], computed: Tensors) -> Tensors:
        return part.run(numbers, pick(arguments + computed))

    return run


class Lowering:
    """One way to run a graph. With no `partition`, it has no parts."""

    def __init__(
        self, module: fx.GraphModule, trace: Trace | None, partition: Partition | None, freezes: bool
    ) -> None:
        self.parts: dict[Segment, Part] = {}
        self.first_part: Part | None = None
        """The one before which nothing has an effect, or reads a weight."""
        self.convolutions: list[Convolution] = []
        self._source = module.graph
        self._calls: Mapping[fx.Node, Call] = trace.calls if trace else {}
        self._reasons = dict(partition.reasons) if partition else {}
        self._sizes = [node for node in module.graph.nodes if is_size_input(node)]
        self._outputs: dict[Segment, list[Value]] = {}
        self._kept: set[fx.Node] = set()
        """The nodes that run as they were written, or as a drop-in function."""
        self._choose_nodes(partition, freezes)
        self.drop_ins = [node for node in self._source.nodes if node in self._kept and _is_convolution(node)]
        self.convolutions += map(_as_drop_in, self.drop_ins)
        self.convolutions.sort(key=lambda convolution: convolution.node)
        self.drop_ins = [node for node in self.drop_ins if not _why_no_kernel_takes(node)]

        lowered = fx.GraphModule(module, self._build())
        _LazyGraphModule.force_recompile(lowered)
        self.forward = lowered.forward  # Calling the module would run any global hooks.

    def left(self) -> Iterator[tuple[fx.Node, str]]:
        """Each call that launches something of PyTorch's, with the reason."""
        for node in self._source.nodes:
            call = self._calls.get(node)
            if (
                node in self._kept
                and node not in self.drop_ins
                and node.op in ("call_function", "call_method")
                and isinstance(node.meta.get("example_value"), Tensor | tuple | list)
                and (call.launches if call else node.target is not operator.getitem)
            ):
                yield node, self._reasons.get(node, NO_IMAGE_OP)

    def compile_parts(self, numbers: tuple[int, ...]) -> None:
        """All their kernels at once. It raises a `Refusal` or an `Error` if a part cannot run these sizes."""
        keys: dict[int, list[PlanKey]] = {}
        for part in self.parts.values():
            gpu = part.device.index or 0
            keys.setdefault(gpu, []).extend(PlanKey(gpu, False, row) for row, _ in part.schedule(numbers))
        for error in [error for of_gpu in keys.values() for error in make_plans(of_gpu)]:
            raise error

    def compile_drop_ins(self, sizes: Sizes) -> None:
        """Calls them on meta tensors of these sizes, and makes all their plans at once."""

        def stand_in(node: fx.Node) -> Any:
            value = self._calls[node].result
            if not isinstance(value, Value):
                return sizes(value)
            shape, strides = sizes(value.shape), sizes(value.strides)
            whole = torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
            return whole.as_strided(shape, strides, sizes(value.offset))

        gpus = {node: node.meta["example_value"].device.index or 0 for node in self.drop_ins}
        for gpu in set(gpus.values()):
            with compiling_together(gpu), torch.no_grad():
                for node in (node for node in self.drop_ins if gpus[node] == gpu):
                    # A call that fails here compiles alone when it runs, or raises there.
                    with suppress(Exception):
                        args, kwargs = fx.node.map_arg((node.args, node.kwargs), stand_in)
                        DROP_INS[node.target](*args, **kwargs)

    def _choose_nodes(self, partition: Partition | None, freezes: bool) -> None:
        """From the last node back, finds what must be returned by a part, and what PyTorch still runs."""
        segments = partition.segments if partition else []
        closed_by = {segment.before: segment for segment in segments}
        segment_of = {node: segment for segment in segments for node in segment.calls}
        wanted: set[fx.Node] = set()
        for node in reversed(self._source.nodes):
            call, segment = self._calls.get(node, Call(is_barrier=True)), segment_of.get(node)
            if segment in self.parts or (segment is not None and segment not in self._outputs):
                is_kept = node in wanted and not self._is_returned(segment, node)
            else:
                is_kept = node in wanted or not (node.users and _is_pure_view(node, call))
            if is_kept:
                self._kept.add(node)
                wanted.update(node.all_input_nodes)
            if (closed := closed_by.get(node)) and partition:
                self._add_part(closed, wanted, partition.shares_kernels, freezes)

    def _is_returned(self, segment: Segment, node: fx.Node) -> bool:
        result = self._calls[node].result
        return isinstance(result, Value) and result in segment.own

    def _add_part(self, segment: Segment, wanted: set[fx.Node], shares_kernels: bool, freezes: bool) -> None:
        needed = wanted & segment.calls.keys()
        for node in reversed(segment.calls):
            if node in needed and not self._is_returned(segment, node):
                needed.update(node.all_input_nodes)
        outputs = [
            self._calls[n].result for n in segment.calls if n in needed and self._is_returned(segment, n)
        ]
        if not outputs:
            return
        self._outputs[segment] = list(dict.fromkeys(outputs))
        symbols = [node.meta["example_value"] for node in self._sizes]
        part = Part(segment, self._outputs[segment], symbols, shares_kernels, freezes)
        try:
            self.convolutions += _fused_convolutions(segment, part.schedule(None))
        except (Refusal, Error) as error:
            self._reasons |= dict.fromkeys(
                segment.calls, f"its part cannot be compiled: {' '.join(str(error).split())}"
            )
            return
        self.parts[segment] = part
        wanted.update(value.node for value in segment.inputs)

    def _is_harmless(self, node: fx.Node) -> bool:
        """A function of the user's may have effects that the trace does not show."""
        operands = values_in([self._calls[operand].result for operand in node.all_input_nodes])
        repeatable = (operator.getitem, torch._C._log_api_usage_once)
        is_known = node.op in ("placeholder", "call_method") or node.target in repeatable
        return is_known and not self._calls[node].launches and not any(value.is_weight for value in operands)

    def _build(self) -> fx.Graph:
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        closed_by = {segment.before: segment for segment in self.parts}
        in_parts = {node for segment in self.parts for node in segment.calls}
        arguments = graph.placeholder("*arguments")
        places = {node: place for place, node in enumerate(self._source.find_nodes(op="placeholder"))}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.call_function(operator.getitem, (arguments, places[node]))
            return copies[node]

        def copy(node: fx.Node) -> None:
            copies[node] = graph.node_copy(node, copy_of)
            if node in drop_ins:
                copies[node].target = DROP_INS[node.target]

        drop_ins = set(self.drop_ins)
        for node in self._source.nodes:
            if segment := closed_by.get(node):
                if all(map(self._is_harmless, copies)):
                    self.first_part = self.parts[segment]
                computed = [value.node for value in segment.inputs if value.node not in places]
                run = _on_arguments(self.parts[segment], segment, [*places, *computed])
                numbers = tuple(map(copy_of, self._sizes))
                results = graph.call_function(run, (numbers, arguments, tuple(map(copy_of, computed))))
                outputs = {
                    value: graph.call_function(operator.getitem, (results, place))
                    for place, value in enumerate(self._outputs[segment])
                }
                for member, call in segment.calls.items():
                    if member in self._kept:
                        copy(member)
                    elif self._is_returned(segment, member) and call.result in outputs:
                        copies[member] = outputs[call.result]
            if node in self._kept and node not in in_parts and node not in places:
                copy(node)
        return graph


def is_size_input(node: fx.Node) -> bool:
    return node.op == "placeholder" and isinstance(node.meta.get("example_value"), torch.SymInt)
