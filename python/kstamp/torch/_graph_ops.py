"""What a compiled graph calls in the place of PyTorch's ops. None of it records a gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kstamp.torch._conv_ops import CONV, looks_channels_last, output_shape
from kstamp.torch._launch import FLOATS, Job, Output, accumulator_of, bucket
from kstamp.torch._op import Op


def _pool_outputs(input: Tensor, *options: Any) -> list[Output]:
    *window, ceil_mode, channels_last = options
    extents = []
    for extent, kernel, stride, padding, dilation in zip(input.shape[2:], *window, strict=True):
        reach = dilation * (kernel - 1) + 1
        padding_end = min(padding + stride, reach) - 1 if ceil_mode else padding
        extents.append((extent + padding + padding_end - reach) // stride + 1)
    return [Output([*input.shape[:2], *extents], "input", channels_last)]


def _describe_pool(input: Tensor, *options: Any) -> Job:
    *fields, channels_last, _ = options
    row = {
        "op": "max_pool",
        "dtype": FLOATS[input.dtype],
        "layout": "channels_last" if channels_last else "channels_first",
        "batch": bucket(input.shape[0]),
        "channels": input.shape[1],
        "input": input.shape[2:],
    }
    row |= zip(("kernel", "stride", "padding", "dilation", "ceil_mode"), fields, strict=True)
    return Job(row, images=("input",))


MAX_POOL = Op(
    "max_pool",
    "(Tensor input, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode, "
    "bool channels_last) -> Tensor",
    {"input": True},
    _describe_pool,
    _pool_outputs,
)


def _describe_fold(gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, eps: float, _: None) -> Job:
    return Job({"op": "fold_batch_norm", "dtype": FLOATS[gamma.dtype], "channels": len(gamma), "eps": eps})


_FOLD = Op(
    "fold_batch_norm",
    "(Tensor gamma, Tensor beta, Tensor mean, Tensor variance, float eps) -> (Tensor, Tensor)",
    dict.fromkeys(("gamma", "beta", "mean", "variance"), False),
    _describe_fold,
    lambda gamma, *_: [Output(gamma.shape, None, dtype=accumulator_of(gamma.dtype))] * 2,
)


def fold_batch_norms(vectors: Sequence[Tensor], lengths: Sequence[int], eps: float) -> Sequence[Tensor]:
    """From every norm's gamma, then beta, mean and variance: every scale, then every shift."""
    scale, shift = _FOLD.infer(*torch.cat(vectors).view(4, -1).unbind(), eps)
    return (*scale.split_with_sizes(lengths), *shift.split_with_sizes(lengths))


def channel_operand(vector: Tensor) -> Tensor:
    """A scale or a shift as an epilogue takes it, from a tensor of one value a channel."""
    return vector.flatten().to(accumulator_of(vector.dtype))


def broadcast_residual(residual: Tensor, input: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    return residual.expand(output_shape(input.shape, weight.shape, geometry))


def convolve(*arguments: Any) -> Tensor:
    return CONV.infer(*arguments)


def max_pool(*arguments: Any) -> Tensor:
    return MAX_POOL.infer(*arguments)


def _interpolate(input: Tensor, *options: Any) -> Tensor:
    output = functional.interpolate(input, *options)
    is_last = input.dim() > 3 and looks_channels_last(input.shape, input.stride())
    last = torch.channels_last if input.dim() == 4 else torch.channels_last_3d
    return output.contiguous(memory_format=last if is_last else torch.contiguous_format)


# PyTorch's own `interpolate`, under a name that AOTAutograd does not know. It would take that apart into up to
# 40 ops, for a code generator to join again.
_library = torch.library.Library("kstamp", "FRAGMENT")
_library.define(
    "interpolate(Tensor input, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, "
    "bool? recompute_scale_factor, bool antialias) -> Tensor"
)
_library.impl("interpolate", _interpolate, "CompositeExplicitAutograd")
torch.library.register_fake("kstamp::interpolate", _interpolate)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """As `torch.nn.functional.interpolate`."""
    size, scale_factor = (
        value if value is None or isinstance(value, tuple | list) else [value] * (input.dim() - 2)
        for value in (size, scale_factor)
    )
    options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    is_plain = all(isinstance(extent, int | torch.SymInt) for extent in size or ()) and all(
        isinstance(factor, int | float) for factor in scale_factor or ()
    )
    return (torch.ops.kstamp.interpolate if is_plain else functional.interpolate)(input, *options)
