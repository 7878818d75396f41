"""Lowers ATen's convolutions to kstamp's inside Inductor.

The graph keeps ATen's nodes, by which Inductor chooses its layouts and what to save for the backward pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._inductor import ir, lowering
from torch._inductor.ir import TensorBox
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kstamp.torch._conv_ops import CONV_DATA, CONV_WEIGHT
from kstamp.torch._inductor_ops import CONV_IN_LAYOUT, FUSED_CONV_DATA
from kstamp.torch._launch import DEVICE, FLOATS
from kstamp.torch._op import Op

aten = torch.ops.aten
FORWARD, BACKWARD = aten.convolution.default, aten.convolution_backward.default


def _source(value: Any) -> str:
    """Python's spelling of an option, or of sizes that may be symbolic."""
    if isinstance(value, list | tuple):
        return f"({''.join(f'{_source(item)}, ' for item in value)})"
    if value is None or isinstance(value, int | str | torch.dtype):
        return repr(value)
    return str(V.graph.wrapper_code.codegen_python_sizevar(value))


class KstampKernel(ir.ExternKernelAlloc):  # type: ignore[misc]
    """One call of an op. `tensors` may hold None, and the last of `options` is `channels_last`."""

    def __init__(
        self, op: Op, tensors: Sequence[TensorBox | None], options: Sequence[Any], shape: Sequence[Any]
    ) -> None:
        self.options, self.is_given = options, [tensor is not None for tensor in tensors]
        self.tensors = [_in_layout(tensor, options[-1]) for tensor in tensors if tensor is not None]
        given = [self.realize_input(tensor) for tensor in self.tensors]
        strides = ir.FlexibleLayout.stride_ordered(shape, _stride_order(len(shape), options[-1]))
        layout = ir.FixedLayout(given[0].get_device(), given[0].get_dtype(), list(shape), strides)
        super().__init__(layout, given, python_kernel_name=f"extern_kernels.kstamp_{op.name}")

    def _with_gaps(self, values: Sequence[Any]) -> list[Any]:
        rest = iter(values)
        return [next(rest) if is_given else None for is_given in self.is_given]

    def codegen_args(self) -> list[str]:
        tensors = self._with_gaps([tensor.codegen_reference() for tensor in self.inputs])
        return [*map(str, tensors), *map(_source, self.options)]

    def _as_expected_call(self) -> str:
        layouts = [tensor.get_layout() for tensor in self.inputs]
        tensors = self._with_gaps([(each.dtype, each.size, each.stride, each.offset) for each in layouts])
        gpu = self.get_device().index or 0
        return f"({gpu}, {self.python_kernel_name}, {_source(tensors)}, {_source(self.options)})"

    def codegen(self, wrapper: Any) -> None:
        """The graph's first call is preceded by a list of them all, so that they compile together."""
        kernels = [n.node for n in V.graph.scheduler.nodes if isinstance(n.node, KstampKernel)]
        if kernels and self is kernels[0]:
            calls = ", ".join(kernel._as_expected_call() for kernel in kernels)
            wrapper.writeline(f"extern_kernels.kstamp_expect(lambda: [{calls}])")
        super().codegen(wrapper)
        if kernels and self is kernels[-1]:
            wrapper.writeline("extern_kernels.kstamp_expect(None)")


def _stride_order(axes: int, channels_last: bool) -> list[int]:
    """Each axis's place among the strides, from the smallest."""
    if channels_last and axes > 2:
        return [axes - 1, 0, *range(axes - 2, 0, -1)]
    return list(reversed(range(axes)))


def _in_layout(tensor: TensorBox, channels_last: bool) -> Any:
    tensor.realize()
    order = _stride_order(len(tensor.get_size()), channels_last)
    return ir.ExternKernel.require_stride_order(tensor, order)


def _operands(node: fx.Node) -> list[Tensor]:
    return [operand.meta["val"] for operand in node.args[: 2 if node.target is FORWARD else 3]]


def is_kstamps(node: fx.Node) -> bool:
    """For a node of either ATen op."""
    operands = _operands(node)
    return 3 <= operands[-1].dim() <= 5 and all(
        tensor.device.type == DEVICE and tensor.dtype in FLOATS and tensor.dim() == operands[-1].dim()
        for tensor in operands
    )


def _is_channels_last(tensor: Tensor) -> bool:
    """Beyond doubt, and with no guard on a symbolic size."""
    return all(
        statically_known_true(fact) for fact in (tensor.stride(1) == 1, tensor.shape[1] > 1)
    ) and not all(statically_known_true(extent == 1) for extent in tensor.shape[2:])


def _problem(node: fx.Node, *geometry: Any) -> tuple[Any, ...]:
    """The options that the ops share, from the stride, padding, dilation and groups."""
    operands = _operands(node)
    rank = operands[-1].dim() - 2
    *per_axis, groups = geometry
    stride, padding, dilation = (
        V.graph.sizevars.guard_int_seq(sizes) * (rank // len(sizes)) for sizes in per_axis
    )
    # Inductor changes the layouts around 2-D convolutions alone.
    channels_last = (rank == 2 and V.graph.layout_opt) or (
        rank > 1 and any(map(_is_channels_last, operands[-2:]))
    )
    return stride, padding, padding, dilation, V.graph.sizevars.guard_int(groups), channels_last


def _call(op: Op, tensors: Sequence[TensorBox | None], options: Sequence[Any], shape: Any) -> TensorBox:
    return TensorBox.create(KstampKernel(op, tensors, options, shape))


def _lengthened(input: TensorBox, stride: Sequence[int], output_padding: Sequence[int]) -> TensorBox:
    """A transposed convolution's input, with zeros for each whole stride of its output padding."""
    extras = list(output_padding) * (len(stride) // len(output_padding))
    missing = [int(extra) // step for extra, step in zip(extras, stride, strict=True)]
    padding = [size for count in reversed(missing) for size in (0, count)]
    return lowering.constant_pad_nd(input, padding) if any(missing) else input


def _convolution(input: TensorBox, weight: TensorBox, bias: TensorBox | None, *options: Any) -> TensorBox:
    stride, padding, dilation, is_transposed, output_padding, groups = options
    node = V.graph.current_node
    problem = _problem(node, stride, padding, dilation, groups)
    shape = ir.convert_shape_to_inductor(node.meta["val"].shape)
    if is_transposed:
        input = _lengthened(input, problem[0], output_padding)
        return _call(CONV_DATA, (input, weight, bias), (shape[2:], *problem), shape)
    return _call(CONV_IN_LAYOUT, (input, weight, bias), problem, shape)


def _convolution_backward(
    gradient: TensorBox, input: TensorBox, weight: TensorBox, *options: Any
) -> list[TensorBox | None]:
    _, stride, padding, dilation, is_transposed, output_padding, groups, needed = options
    problem = _problem(V.graph.current_node, stride, padding, dilation, groups)
    gradient = _in_layout(gradient, problem[-1])  # So that it is copied at most once.
    shape, weight_shape = input.get_size(), weight.get_size()
    for_input = for_weight = for_bias = None
    if is_transposed:
        input = _lengthened(input, problem[0], output_padding)
    if needed[0] and is_transposed:
        for_input = _call(CONV_IN_LAYOUT, (gradient, weight, None), problem, input.get_size())
        for axis in range(2, len(shape)):
            for_input = lowering.slice_(for_input, axis, 0, shape[axis])
    elif needed[0]:
        for_input = _call(CONV_DATA, (gradient, weight, None), (shape[2:], *problem), shape)
    if needed[1]:
        images = (gradient, input) if is_transposed else (input, gradient)
        for_weight = _call(CONV_WEIGHT, images, (weight_shape[2:], *problem), weight_shape)
    if needed[2]:
        for_bias = lowering.lowerings[aten.sum.dim_IntList](gradient, [0, *range(2, len(shape))])
    return [for_input, for_weight, for_bias]


def fused_data_gradient(bare: TensorBox, operand: TensorBox, step: str) -> TensorBox:
    """A node's target, which Inductor calls to lower it. The kernel of `bare` is left with no reader."""
    kernel = bare.data.data
    return _call(FUSED_CONV_DATA, (*kernel.tensors, operand), (step, *kernel.options[1:]), kernel.get_size())


fused_data_gradient._inductor_lowering_function = True  # type: ignore[attr-defined]


@contextmanager
def kstamp_lowerings() -> Iterator[None]:
    """The tables are the whole process's, so the caller must hold Dynamo's lock."""

    def either(ours: Any, theirs: Any, constraint: Any) -> Any:
        def lower(*args: Any) -> Any:
            if is_kstamps(node := V.graph.current_node):
                return ours(*args)
            return theirs(*(constraint(node, *args)[0] if constraint else args))

        return lower

    lowerings = {
        op: either(ours, lowering.lowerings[op], lowering.maybe_layout_constraints(op))
        for op, ours in ((FORWARD, _convolution), (BACKWARD, _convolution_backward))
    }
    with (
        mock.patch.dict(lowering.lowerings, lowerings),
        mock.patch.dict(lowering._maybe_layout_constraints, dict.fromkeys(lowerings)),
    ):
        yield
