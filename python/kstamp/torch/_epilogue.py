"""The gradient of a convolution's fused steps. Their operands are its bias, scale, shift and residual."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kstamp.torch._op import Tensors

aten = torch.ops.aten
_F16_MAX = torch.finfo(torch.float16).max
_STEP_OF_OPERAND = ("bias", "scale_shift", "scale_shift", "residual")


def _silu_backward(gradient: Tensor, x: Tensor, slope: float) -> Tensor:
    if not torch.is_grad_enabled():
        return aten.silu_backward.default(gradient, x)
    sigmoid = x.sigmoid()  # That op has no gradient of its own.
    return gradient * sigmoid * (1 + x * (1 - sigmoid))


# Each takes the gradient, the activation's input and the slope.
_ACTIVATIONS: dict[str, Callable[[Tensor, Tensor, float], Tensor]] = {
    "relu": lambda g, x, _: aten.threshold_backward.default(g, x, 0),
    "relu6": lambda g, x, _: aten.hardtanh_backward.default(g, x, 0, 6),
    "leaky_relu": lambda g, x, slope: aten.leaky_relu_backward.default(g, x, slope, False),
    "silu": _silu_backward,
    "gelu": lambda g, x, _: aten.gelu_backward.default(g, x),
    "gelu_tanh": lambda g, x, _: aten.gelu_backward.default(g, x, approximate="tanh"),
    "sigmoid": lambda g, x, _: aten.sigmoid_backward.default(g, x.sigmoid()),
    "hardswish": lambda g, x, _: aten.hardswish_backward.default(g, x),
}


def sum_by_channel(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.sum([0, *range(2, tensor.dim())], dtype=dtype)


def _output_tells_last_step(steps: Sequence[str], slope: float) -> bool:
    last = steps[-1] if steps else None
    return last in ("relu", "relu6", "sigmoid") or (last == "leaky_relu" and slope >= 0)


def what_to_save(
    steps: Sequence[str], slope: float, operands: Tensors, output: Tensor, needed: Sequence[bool]
) -> Tensors:
    """The operands and the output, or None for those that `through_epilogue` will not read."""
    uses_output = _output_tells_last_step(steps, slope)
    if not needed[1] and _ACTIVATIONS.keys().isdisjoint(steps[:-1] if uses_output else steps):
        operands = None, operands[1], None, None
    return *operands, output if uses_output else None


def through_epilogue(
    gradient: Tensor,
    steps: Sequence[str],
    slope: float,
    saved: Tensors,
    needed: Sequence[bool],
    recompute: Callable[[Sequence[str], Tensors, torch.dtype], Tensor],
) -> tuple[Tensor, Tensors]:
    """The gradients of the bare convolution and of the operands. `recompute` reruns steps in a type."""
    *operands, output = saved

    is_f16 = gradient.dtype == torch.float16

    def value_before(place: int, dtype: torch.dtype) -> Tensor:
        first = steps[:place]
        pairs = zip(operands, _STEP_OF_OPERAND, strict=True)
        return recompute(first, [operand if step in first else None for operand, step in pairs], dtype)

    for_bias = for_scale = for_shift = for_residual = None
    for place in reversed(range(len(steps))):
        step = steps[place]
        if step == "bias":
            for_bias = sum_by_channel(gradient) if needed[0] else None
        elif step == "residual":
            for_residual = gradient if needed[3] else None
        elif step == "scale_shift":
            scale: Tensor = operands[1]
            if needed[1]:
                # The unscaled sums may be past f16's range, though the output is not.
                unscaled = value_before(place, scale.dtype if is_f16 else gradient.dtype)
                for_scale = sum_by_channel(gradient.to(scale.dtype) * unscaled)
            for_shift = sum_by_channel(gradient, scale.dtype) if needed[2] else None
            gradient = (gradient * scale.view(-1, *[1] * (gradient.dim() - 2))).to(gradient.dtype)
        elif output is None or place < len(steps) - 1:
            value = value_before(place, gradient.dtype)
            # Each activation is flat or straight long before f16 overflows, but infinity would give NaN.
            gradient = _ACTIVATIONS[step](
                gradient, value.clamp(-_F16_MAX, _F16_MAX) if is_f16 else value, slope
            )
        elif step == "sigmoid":
            gradient = aten.sigmoid_backward.default(gradient, output)
        else:  # Its output lies on the same linear piece as its input.
            gradient = _ACTIVATIONS[step](gradient, output, slope)
    return gradient, (for_bias, for_scale, for_shift, for_residual)
