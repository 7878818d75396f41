"""A part of a compiled graph at run time: one call into C++, which has a plan for each kind of call."""

import functools
import json
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from kstamp import _core
from kstamp._rows import memory_layout
from kstamp.torch._aten import Value, values_in
from kstamp.torch._conv_ops import f32_precision
from kstamp.torch._launch import DEVICE, TORCH
from kstamp.torch._partition import Segment
from kstamp.torch._plans import runtime_of
from kstamp.torch._translate import Refusal, Sizes, Translator, is_frozen

MOST_PLANS = 64
"""Of one part. Each holds up to eight CUDA graphs, and no device memory."""
MOST_FROZEN_PLANS = 16
"""Each holds its prepared weights for good, since a CUDA graph of the caller's may read them."""

Tensors = tuple[Tensor, ...]
Numbers = tuple[int, ...]

_linear_precision: Callable[[], object] = (
    functools.partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")
    if hasattr(torch._C, "_get_fp32_precision_getter")
    else torch._C._get_cublas_allow_tf32
)


def _allocate(device: torch.device, _keeps_alive: object, count: int) -> Tensor:
    return torch.empty(count, dtype=torch.uint8, device=device)


def _is_capturing(device: torch.device) -> bool:
    if DEVICE != "cuda":
        return False
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


class Part:
    def __init__(
        self,
        segment: Segment,
        outputs: Sequence[Value],
        symbols: Sequence[torch.SymInt],
        shares_kernels: bool,
        freezes: bool,
    ) -> None:
        self.device: torch.device = outputs[0].device
        self._segment, self._outputs, self._symbols = segment, outputs, symbols
        self._shares_kernels = shares_kernels
        self._frozen = [place for place, value in enumerate(segment.inputs) if freezes and is_frozen(value)]
        self._has_f32_products = any(
            op.name in ("convolution", "linear") and op.result.dtype == torch.float32
            for call in segment.calls.values()
            for op in call.ops
        )
        self._table = _core.PartTable(TORCH, MOST_PLANS, [])
        self._frozen_tables: dict[int, _core.PartTable] = {}
        """By the `id` of a model's first weight, since a graph serves many models and outlives them."""
        self.before_learning: Callable[[Tensors], None] | None = None
        """Gets the inputs of each call of a new kind."""

    def fixed_weights(self) -> dict[fx.Node, int]:
        """The graph's weights of fixed sizes that it reads, each with its place among the inputs."""
        return {
            value.node: place
            for place, value in enumerate(self._segment.inputs)
            if is_frozen(value) and all(isinstance(size, int) for size in (*value.shape, *value.strides))
        }

    def image_extents(self) -> list[torch.SymInt]:
        """The symbolic ones, which are all but the batch."""
        results = values_in([call.result for call in self._segment.calls.values()])
        values = (*self._segment.inputs, *results)
        return [extent for value in values for extent in value.shape[1:] if not isinstance(extent, int)]

    def schedule(self, numbers: Numbers | None) -> list[tuple[str, list[str]]]:
        """Each launch's row and nodes, for tensors that lie as traced. None stands for the traced sizes."""
        sizes = Sizes(None if numbers is None else list(zip(self._symbols, numbers, strict=True)))
        layouts = [memory_layout(0, sizes(v.shape), sizes(v.strides)) for v in self._segment.inputs]
        graph, options = self._translate(sizes, layouts, bool(self._frozen))
        return graph.schedule(options)

    def run(self, numbers: Numbers, tensors: Tensors) -> Tensors:
        """`numbers` has the value of each symbol."""
        if self._has_f32_products:
            numbers += self._allowed_tf32()
        if self._frozen:
            table = self._frozen_table(tensors[self._frozen[0]])
            if (outputs := table.call(numbers, tensors)) is not None:
                return outputs
            if len(table) < MOST_FROZEN_PLANS and not _is_capturing(self.device):
                return self._learn(table, numbers, tensors)
        outputs = self._table.call(numbers, tensors)
        return self._learn(self._table, numbers, tensors) if outputs is None else outputs

    def _allowed_tf32(self) -> tuple[bool, bool]:
        return f32_precision() in ("tf32", True), _linear_precision() in ("tf32", True)

    def _frozen_table(self, weight: Tensor) -> _core.PartTable:
        if id(weight) not in self._frozen_tables:
            self._frozen_tables[id(weight)] = _core.PartTable(TORCH, 2 * MOST_FROZEN_PLANS, self._frozen)
            weakref.finalize(weight, self._frozen_tables.pop, id(weight), None)
        return self._frozen_tables[id(weight)]

    def _translate(
        self, sizes: Sizes, layouts: list[dict[str, Any]], freezes: bool
    ) -> tuple[_core.Graph, _core.GraphOptions]:
        translator = Translator(sizes, self._shares_kernels, freezes)
        with translator.atomically():
            for value in self._segment.inputs:
                translator.add_input(value)
            for node, call in self._segment.calls.items():
                translator.add_call(node.name, call)
        if translator.inputs != self._segment.inputs:
            raise Refusal("at these sizes it needs other inputs")
        for value in self._outputs:
            translator.graph.output(translator.nodes[value])
        layouts = layouts + [memory_layout(0, sizes(v.shape), sizes(v.strides)) for v in self._outputs]
        for_convolutions, for_linear = self._allowed_tf32()
        network = {
            "math": "tf32" if for_convolutions else "exact",
            "tensors": {place: layout for place, layout in enumerate(layouts) if layout},
        }
        options = _core.GraphOptions(json.dumps(network), for_linear, not freezes, self._shares_kernels)
        return translator.graph, options

    def _learn(self, table: _core.PartTable, numbers: Numbers, tensors: Tensors) -> Tensors:
        if self.before_learning:
            self.before_learning(tensors)
        freezes = table is not self._table
        sizes = Sizes(list(zip(self._symbols, numbers, strict=False)))
        for tensor, value in zip(tensors, self._segment.inputs, strict=True):
            # Another library's op may not return what its fake kernel did.
            if (tensor.dtype, list(tensor.shape), tensor.device) != (
                value.dtype,
                sizes(value.shape),
                self.device,
            ):
                raise RuntimeError(
                    f"kstamp: {value.node} gave {tensor.dtype} {list(tensor.shape)} on {tensor.device}, "
                    f"but was traced as {value.dtype} {sizes(value.shape)} on {self.device}"
                )
        layouts = [memory_layout(tensor.data_ptr(), tensor.shape, tensor.stride()) for tensor in tensors]
        makers = [
            functools.partial(
                torch.empty_strided, sizes(v.shape), sizes(v.strides), dtype=v.dtype, device=v.device
            )
            for v in self._outputs
        ]
        # A frozen plan is found by its weights' addresses, so no other tensor may come to lie there.
        storages = [tensors[place].untyped_storage() for place in self._frozen if freezes]
        plan = _core.PartPlan(
            TORCH,
            runtime_of(self.device.index or 0)._runtime,
            *self._translate(sizes, layouts, freezes),
            makers,
            functools.partial(_allocate, self.device, storages),
        )
        if freezes:
            plan.prepare(tensors)
        table.learn(plan, numbers, tensors)
        return plan.call(tensors)
