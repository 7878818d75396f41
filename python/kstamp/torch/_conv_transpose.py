"""`conv_transpose1d`, `conv_transpose2d` and `conv_transpose3d`: a convolution's data gradient."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp.torch._conv import (
    Geometry,
    Sizes,
    autocast,
    check_groups,
    check_types,
    check_vector,
    with_batch_axis,
)
from kstamp.torch._conv_ops import CONV_DATA, backward_setting, has_channels_last_output
from kstamp.torch._launch import DEVICE
from kstamp.torch._op import CallKey, check_tensors, integers, is_eager, recall

_CALLS = CONV_DATA.new_table()


def _check_and_run(rank: int, call: tuple[Any, ...], call_key: CallKey | None) -> Tensor:
    function = f"conv_transpose{rank}d"
    input, weight, bias, stride, padding, output_padding, groups, dilation = call
    check_tensors(function, {"input": input, "weight": weight}, {"bias": bias})
    check_types(function, {"input": input, "weight": weight, "bias": bias})
    is_batched = input.dim() == weight.dim()
    input = with_batch_axis(function, rank, input, weight)
    groups = check_groups(function, groups, weight.shape)
    if input.shape[1] != weight.shape[0]:
        raise RuntimeError(
            f"{function}: a weight of shape {list(weight.shape)} takes {weight.shape[0]} channels, but the "
            f"input has {input.shape[1]}"
        )
    check_vector(function, "bias", bias, weight.shape[1] * groups)

    geometry = Geometry(rank, stride, integers(function, "padding", padding, rank), dilation, groups)
    stride, padding, _, dilation = geometry.spell_out(function, weight.shape)
    extra = integers(function, "output_padding", output_padding, rank)
    if not all(0 <= extra[i] < max(stride[i], dilation[i]) for i in range(rank)):
        raise RuntimeError(
            f"{function}: output_padding is {extra}, but must be from 0 to less than the stride {stride} or "
            f"the dilation {dilation}"
        )
    reach = [dilation[i] * (weight.shape[2 + i] - 1) + 1 for i in range(rank)]
    extents = [
        (input.shape[2 + i] - 1) * stride[i] + reach[i] - 2 * padding[i] + extra[i] for i in range(rank)
    ]
    if any(extent < 0 for extent in extents) or any(extent < 1 for extent in input.shape[2:]):
        raise RuntimeError(
            f"{function}: the input {list(input.shape[2:])} with the padding {padding} leaves an output of "
            f"{extents}, but the input may not be empty, nor an extent negative"
        )

    channels_last = has_channels_last_output(input, weight)
    # A convolution of such an output would be longer than the input, by a place for each whole stride.
    missing = [extra[i] // stride[i] for i in range(rank)]
    if any(missing):
        input = torch.nn.functional.pad(input, [size for count in reversed(missing) for size in (0, count)])
    options = (extents, stride, padding, padding, dilation, groups, channels_last)
    output = CONV_DATA.call((input, weight, bias), options, call_key)
    return output if is_batched else output.squeeze(0)


def _transpose(rank: int, call: tuple[Any, ...]) -> Tensor:
    if torch.is_autocast_enabled(DEVICE):
        call = (*map(autocast, call[:3]), *call[3:])
    if not is_eager():
        return _check_and_run(rank, call, None)
    key = (*call, rank, backward_setting())
    output = _CALLS.call(is_grad_enabled(), *key)
    if output is not None:
        return output
    options = recall((_CALLS, key))
    return CONV_DATA.call(call[:3], options) if options else _check_and_run(rank, call, (_CALLS, key))


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As `torch.nn.functional.conv_transpose1d`."""
    return _transpose(1, (input, weight, bias, stride, padding, output_padding, groups, dilation))


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As `torch.nn.functional.conv_transpose2d`."""
    return _transpose(2, (input, weight, bias, stride, padding, output_padding, groups, dilation))


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """As `torch.nn.functional.conv_transpose3d`."""
    return _transpose(3, (input, weight, bias, stride, padding, output_padding, groups, dilation))
