"""A convolution's gradients as functions, like those of `torch.nn.grad`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from kstamp.torch._conv import Geometry, Sizes, check_problem, check_types
from kstamp.torch._conv_ops import CONV_DATA, CONV_WEIGHT, has_channels_last_output
from kstamp.torch._op import check_tensors, integers


def _check(
    function: str, input: Sequence[int], weight: Sequence[int], grad_output: Tensor, geometry: Geometry
) -> tuple[Any, ...]:
    """`input` and `weight` are shapes. Gives the geometry as the ops take it."""
    axes = geometry.rank + 2
    if len(input) != axes or len(weight) != axes or any(extent < 0 for extent in (*input, *weight)):
        raise RuntimeError(
            f"{function}: the input and the weight must have {axes} axes, none negative, but their shapes "
            f"are {list(input)} and {list(weight)}"
        )
    padding = integers(function, "padding", geometry.padding, geometry.rank)
    sized = Geometry(geometry.rank, geometry.stride, padding, geometry.dilation, geometry.groups)
    spelt, shape = check_problem(function, input, weight, sized)
    if list(grad_output.shape) != shape:
        raise RuntimeError(
            f"{function}: grad_output has shape {list(grad_output.shape)}, but must have {shape}"
        )
    return spelt


def _for_input(input_size: Sequence[int], weight: Tensor, grad_output: Tensor, geometry: Geometry) -> Tensor:
    function = f"conv{geometry.rank}d_input"
    tensors = {"weight": weight, "grad_output": grad_output}
    check_tensors(function, tensors, {})
    check_types(function, tensors)
    spelt = _check(function, input_size, weight.shape, grad_output, geometry)
    # As in PyTorch, the gradient of the output has no say in the layout.
    channels_last = has_channels_last_output(weight, weight)
    return CONV_DATA.call((grad_output, weight, None), (list(input_size[2:]), *spelt, channels_last))


def _for_weight(input: Tensor, weight_size: Sequence[int], grad_output: Tensor, geometry: Geometry) -> Tensor:
    function = f"conv{geometry.rank}d_weight"
    tensors = {"input": input, "grad_output": grad_output}
    check_tensors(function, tensors, {})
    check_types(function, tensors)
    spelt = _check(function, input.shape, weight_size, grad_output, geometry)
    channels_last = geometry.rank > 1 and has_channels_last_output(input, input)
    return CONV_WEIGHT.call((input, grad_output), (list(weight_size[2:]), *spelt, channels_last))


def conv1d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv1d_input`."""
    return _for_input(input_size, weight, grad_output, Geometry(1, stride, padding, dilation, groups))


def conv1d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv1d_weight`."""
    return _for_weight(input, weight_size, grad_output, Geometry(1, stride, padding, dilation, groups))


def conv2d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv2d_input`."""
    return _for_input(input_size, weight, grad_output, Geometry(2, stride, padding, dilation, groups))


def conv2d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv2d_weight`."""
    return _for_weight(input, weight_size, grad_output, Geometry(2, stride, padding, dilation, groups))


def conv3d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv3d_input`."""
    return _for_input(input_size, weight, grad_output, Geometry(3, stride, padding, dilation, groups))


def conv3d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.grad.conv3d_weight`."""
    return _for_weight(input, weight_size, grad_output, Geometry(3, stride, padding, dilation, groups))
