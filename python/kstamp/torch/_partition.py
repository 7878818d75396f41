"""Cuts Dynamo's graph into the parts that kstamp compiles, and the calls that stay with PyTorch.

A part gathers calls in program order, and runs just before the first other call that reads one of its
results, writes to any tensor or is a barrier. So no write moves past a read, and PyTorch's calls keep their
order.
"""

from dataclasses import dataclass, field
from math import prod

import torch
from torch import fx

from kstamp.torch import _rules  # noqa: F401 - it registers them
from kstamp.torch._aten import Call, Trace, Value, traced_size, values_in
from kstamp.torch._translate import NO_KERNEL, Refusal, Sizes, Translator

NEEDS_GRADIENT = "a gradient is recorded; infer under torch.no_grad()"
NO_IMAGE_OP = "it is in no run of ops that has a convolution, a pool, a group norm or an embedding bag"

IMAGE_OPS = ("conv", "pool", "group_norm", "instance_norm", "embedding_bag")
"""Words of the ops that make a part worth compiling. PyTorch is as fast at the others."""


@dataclass(eq=False)
class Segment:
    """The calls of one part."""

    calls: dict[fx.Node, Call] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    own: set[Value] = field(default_factory=set)
    """The tensors that it can return. PyTorch makes any view of them, so that aliases stay aliases."""
    device: torch.device | None = None
    before: fx.Node | None = None


class Partition:
    def __init__(self, trace: Trace, shares_kernels: bool) -> None:
        self.segments: list[Segment] = []
        self.reasons: dict[fx.Node, str] = {}
        """Why each other call stays with PyTorch."""
        self._trace = trace
        self.shares_kernels = shares_kernels
        self._open()
        for place, (node, call) in enumerate(trace.calls.items()):
            depends = any(operand in self._segment.calls for operand in node.all_input_nodes)
            if node.op != "output" and (call.launches or depends):
                try:
                    self._add(node, call, place)
                    continue
                except Refusal as refusal:
                    self.reasons[node] = str(refusal)
            if depends or call.is_barrier or call.written or node.op == "output":
                self._close(node)

    def _open(self) -> None:
        self._segment = Segment()
        self._translator = Translator(Sizes(), self.shares_kernels)
        self._storages: set[object] = set()

    def _close(self, before: fx.Node) -> None:
        segment = self._segment
        names = {op.name for call in segment.calls.values() for op in call.ops}
        if any(word in name for name in names for word in IMAGE_OPS):
            segment.inputs, segment.before = self._translator.inputs, before
            self.segments.append(segment)
        else:
            self.reasons |= dict.fromkeys(segment.calls, NO_IMAGE_OP)
        if segment.calls:
            self._open()

    def _add(self, node: fx.Node, call: Call, place: int) -> None:
        segment, translator = self._segment, self._translator
        if call.is_barrier:
            raise Refusal(NO_KERNEL)
        if self._trace.is_unsound:
            raise Refusal("its graph replaces the shape or memory of a weight or a checkpoint's result")
        with translator.atomically():
            translator.add_call(node.name, call)
            results = values_in(call.result)
            if call.has_gradient:
                raise Refusal(NEEDS_GRADIENT)
            if not all(value in translator.nodes for value in results):
                raise Refusal("it returns more than kstamp computes, such as a pool's indices")
            if any(value.device != (segment.device or value.device) for value in results):
                raise Refusal("it runs on another GPU than the ops before it")
            made = {
                v.storage
                for op in call.ops
                if not op.is_view and not op.written
                for v in values_in(op.result)
            }
            if call.launches and not (
                isinstance(call.result, Value) and call.result.storage in made | self._storages
            ):
                raise Refusal("it updates a tensor from outside the part, or returns several")
            for target in call.written:
                if target.node is not None and target is not call.result:
                    raise Refusal("it changes a tensor's shape in place")
                self._check_write(target, place, made)
        segment.calls[node] = call
        if call.launches:
            segment.own.add(call.result)
            segment.device = call.result.device
            self._storages.add(call.result.storage)

    def _check_write(self, target: Value, place: int, made: set[object]) -> None:
        if target.storage not in made and target.storage not in self._storages:
            raise Refusal("it updates a tensor from outside the part")
        whole = self._trace.aliases[target.storage][0]
        # The part would return the slice without the memory around it, which `as_strided` can reach.
        if prod(map(traced_size, target.shape)) != prod(map(traced_size, whole.shape)):
            raise Refusal("it updates a slice of a tensor")
        for alias in self._trace.aliases[target.storage]:
            if alias is not target and alias.born < place < alias.last_read:
                raise Refusal("it updates a tensor that is also read through a view")
