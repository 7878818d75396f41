"""`conv1d`, `conv2d` and `conv3d`, with a fused epilogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp.torch._bare_conv import BareConv
from kstamp.torch._conv_ops import CONV, f32_precision, output_shape
from kstamp.torch._launch import DEVICE, accumulator_of
from kstamp.torch._op import (
    CallKey,
    Tensors,
    check_float,
    check_tensors,
    integers,
    is_eager,
    is_plain,
    is_transformed,
    needs_gradient,
)

Sizes = int | Sequence[int]
Activation = str | tuple[str, float] | None

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "silu", "gelu", "gelu_tanh", "sigmoid", "hardswish")
DEFAULT_SLOPE = 0.01


@dataclass
class Geometry:
    """As the caller wrote it."""

    rank: int
    stride: Sizes
    padding: Sizes | str
    dilation: Sizes
    groups: int

    def spell_out(
        self, function: str, weight: Sequence[int]
    ) -> tuple[list[int], list[int], list[int], list[int]]:
        """The stride, the padding at each end, and the dilation, for a weight of this shape."""
        stride = integers(function, "stride", self.stride, self.rank)
        dilation = integers(function, "dilation", self.dilation, self.rank)
        if not isinstance(self.padding, str) or self.padding == "valid":
            begin = end = integers(
                function, "padding", 0 if self.padding == "valid" else self.padding, self.rank
            )
        elif self.padding != "same":
            raise RuntimeError(
                f'{function}: padding is {self.padding!r}, but must be "same", "valid" or sizes'
            )
        elif max(stride) != 1:
            raise RuntimeError(f'{function}: padding="same" needs a stride of 1, but it is {stride}')
        else:
            totals = [dilation[i] * (int(weight[2 + i]) - 1) for i in range(self.rank)]
            begin, end = [total // 2 for total in totals], [total - total // 2 for total in totals]
        if min(stride) < 1 or min(dilation) < 1 or min(begin) < 0:
            raise RuntimeError(
                f"{function}: stride and dilation must be positive and padding not negative, but they are "
                f"{stride}, {dilation} and {begin}"
            )
        return stride, begin, end, dilation


def _autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The type in which a convolution takes the tensor."""
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    is_cast = is_eligible and torch.is_autocast_enabled(DEVICE)
    return torch.get_autocast_dtype(DEVICE) if is_cast else tensor.dtype


def autocast(tensor: Any) -> Any:
    if not isinstance(tensor, Tensor) or (dtype := _autocast_dtype(tensor)) == tensor.dtype:
        return tensor
    return tensor.to(dtype)


def check_types(function: str, tensors: Mapping[str, Tensor | None]) -> None:
    """All must have the type of the first."""
    (first, leader), *others = [(name, tensor) for name, tensor in tensors.items() if tensor is not None]
    check_float(function, first, leader)
    for name, tensor in others:
        if tensor.dtype != leader.dtype:
            raise RuntimeError(f"{function}: {name} is {tensor.dtype}, but the {first} is {leader.dtype}")


def with_batch_axis(function: str, rank: int, input: Tensor, weight: Tensor) -> Tensor:
    axes = rank + 2
    if weight.dim() != axes or input.dim() not in (axes - 1, axes):
        raise RuntimeError(
            f"{function}: the weight must have {axes} axes and the input {axes - 1} or {axes}, but "
            f"their shapes are {list(weight.shape)} and {list(input.shape)}"
        )
    return input if input.dim() == axes else input.unsqueeze(0)


def check_groups(function: str, groups: Any, weight: Sequence[int]) -> int:
    if isinstance(groups, tuple | list):
        raise TypeError(f"{function}: groups must be an int, but is {groups!r}")
    [count] = integers(function, "groups", groups, 1)
    if count < 1 or weight[0] < count or weight[0] % count:
        raise RuntimeError(f"{function}: groups is {count}, but must divide the {weight[0]} filters")
    return count


def check_vector(function: str, name: str, vector: Tensor | None, channels: int) -> None:
    if vector is not None and list(vector.shape) != [channels]:
        raise RuntimeError(f"{function}: {name} has shape {list(vector.shape)}, but must have [{channels}]")


def check_problem(
    function: str, input: Sequence[int], weight: Sequence[int], geometry: Geometry
) -> tuple[tuple[Any, ...], list[int]]:
    """From the operands' shapes: the geometry as the ops take it, and the output's shape."""
    groups = check_groups(function, geometry.groups, weight)
    if input[1] != weight[1] * groups:
        raise RuntimeError(
            f"{function}: with groups={groups}, a weight of shape {list(weight)} takes "
            f"{weight[1] * groups} channels, but the input has {input[1]}"
        )
    per_axis = geometry.spell_out(function, weight)
    shape = output_shape(input, weight, per_axis)
    if any(extent < 1 for extent in shape[2:]):
        raise RuntimeError(
            f"{function}: the kernel {list(weight[2:])}, dilated by {per_axis[3]}, is larger than the "
            f"input {list(input[2:])} with its padding {per_axis[1]}"
        )
    return (*per_axis, groups), shape


def _scale_and_shift(input: Tensor, scale: Any, shift: Any) -> Tensors:
    if scale is None and shift is None:
        return None, None
    dtype = accumulator_of(input.dtype)
    scale = torch.ones_like(shift, dtype=dtype) if scale is None else scale.to(dtype)
    shift = torch.zeros_like(scale) if shift is None else shift.to(dtype)
    return scale, shift


def _fit_residual(function: str, residual: Tensor, input: Tensor, shape: list[int]) -> Tensor:
    pairs = zip(reversed(residual.shape), reversed(shape), strict=False)
    if (
        residual.dtype != input.dtype
        or residual.dim() > len(shape)
        or any(a != b and a != 1 for a, b in pairs)
    ):
        raise RuntimeError(
            f"{function}: residual is {residual.dtype} of shape {list(residual.shape)}, but the output is "
            f"{input.dtype} of shape {shape}"
        )
    return residual if list(residual.shape) == shape else residual.expand(shape)


def _convolve(
    tensors: Sequence[Any], geometry: Geometry, steps: str, slope: float, call_key: CallKey | None
) -> Tensor:
    """`tensors` are the op's, and `steps` names the epilogue's in order."""
    function = f"conv{geometry.rank}d"
    input, weight, bias, scale, shift, residual = tensors
    optional = {"bias": bias, "scale": scale, "shift": shift, "residual": residual}
    check_tensors(function, {"input": input, "weight": weight}, optional)
    input, weight, bias, residual = autocast(input), autocast(weight), autocast(bias), autocast(residual)
    check_types(function, {"input": input, "weight": weight, "bias": bias})
    is_batched = input.dim() == weight.dim()
    input = with_batch_axis(function, geometry.rank, input, weight)
    spelt, shape = check_problem(function, input.shape, weight.shape, geometry)
    for name, vector in (("bias", bias), ("scale", scale), ("shift", shift)):
        check_vector(function, name, vector, weight.shape[0])
    if residual is not None:
        residual = _fit_residual(function, residual, input, shape)
    checked = (input, weight, bias, *_scale_and_shift(input, scale, shift), residual)
    output = CONV.call(checked, (*spelt, steps, slope), call_key)
    return output if is_batched else output.squeeze(0)


def _repeat(tensors: Sequence[Any], options: Sequence[Any], call_key: CallKey) -> Tensor:
    """A call that has passed the checks before."""
    output = CONV.call(tensors, options)
    if (
        options[5] in ("", "bias")
        and not is_transformed()
        and (launcher := CONV.launcher(*tensors, *options))
    ):
        _CALLS.learn(launcher, *call_key[1])
        _CALLS.remember(BareConv(launcher, tensors, options, output), *call_key[1])
    return output


def _convolve_as_written(rank: int, call: tuple[Any, ...]) -> Tensor:
    if torch.is_autocast_enabled(DEVICE):
        call = (*map(autocast, call[:3]), *call[3:5], autocast(call[5]), *call[6:])
    call_key = (_CALLS, (*call, rank, f32_precision())) if is_eager() else None
    if call_key and (known := _CALLS.recall(*call_key[1])):
        if not isinstance(known, BareConv):
            return _repeat(call[:6], known, call_key)
        return known(*call[:6]) if needs_gradient(call[:3]) else CONV.call(call[:6], known.options)

    _, _, bias, scale, shift, residual, stride, padding, dilation, groups, activation = call
    name, slope = activation if isinstance(activation, tuple) else (activation, None)
    if not (name is None or name in ACTIVATIONS) or (slope is not None and name != "leaky_relu"):
        raise ValueError(
            f"conv{rank}d: activation is {activation!r}, but must be one of {', '.join(ACTIVATIONS)}, or "
            '("leaky_relu", slope)'
        )
    operands = (("bias", bias), ("scale_shift", shift if scale is None else scale), ("residual", residual))
    steps = [step for step, operand in operands if operand is not None] + ([name] if name else [])
    geometry = Geometry(rank, stride, padding, dilation, groups)
    return _convolve(
        call[:6], geometry, " ".join(steps), DEFAULT_SLOPE if slope is None else float(slope), call_key
    )


_CALLS = CONV.new_table()
_known_call = _CALLS.call


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """`activation(torch.nn.functional.conv1d(...) * scale + shift + residual)`, in one kernel."""
    call = (input, weight, bias, scale, shift, residual, stride, padding, dilation, groups, activation)
    output = _known_call(is_grad_enabled(), *call, 1, f32_precision()) if is_plain() else None
    return _convolve_as_written(1, call) if output is None else output


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """`activation(torch.nn.functional.conv2d(...) * scale + shift + residual)`, in one kernel."""
    call = (input, weight, bias, scale, shift, residual, stride, padding, dilation, groups, activation)
    output = _known_call(is_grad_enabled(), *call, 2, f32_precision()) if is_plain() else None
    return _convolve_as_written(2, call) if output is None else output


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """`activation(torch.nn.functional.conv3d(...) * scale + shift + residual)`, in one kernel."""
    call = (input, weight, bias, scale, shift, residual, stride, padding, dilation, groups, activation)
    output = _known_call(is_grad_enabled(), *call, 3, f32_precision()) if is_plain() else None
    return _convolve_as_written(3, call) if output is None else output
