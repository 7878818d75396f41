"""What a compiled graph calls in the place of PyTorch's ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kstamp.torch import _conv, _conv_transpose
from kstamp.torch._conv_ops import CONV, looks_channels_last, output_shape
from kstamp.torch._launch import FLOATS, Job, Output, accumulator_of, bucket
from kstamp.torch._op import Op, is_transformed


def _is_channels_last(input: Tensor) -> bool:
    """A 1-D pool is a 2-D one in PyTorch."""
    image = input.unsqueeze(2) if input.dim() == 3 else input
    return looks_channels_last(image.shape, image.stride())


def _pool_outputs(input: Tensor, *options: Any) -> list[Output]:
    *window, ceil_mode = options
    extents = []
    for extent, kernel, stride, padding, dilation in zip(input.shape[2:], *window, strict=True):
        reach = dilation * (kernel - 1) + 1
        padding_end = min(padding + stride, reach) - 1 if ceil_mode else padding
        extents.append((extent + padding + padding_end - reach) // stride + 1)
    return [Output([*input.shape[:2], *extents], "input", _is_channels_last(input))]


def _describe_pool(input: Tensor, *options: Any) -> Job:
    *fields, _ = options
    row = {
        "op": "max_pool",
        "dtype": FLOATS[input.dtype],
        "layout": "channels_last" if _is_channels_last(input) else "channels_first",
        "batch": bucket(input.shape[0]),
        "channels": input.shape[1],
        "input": input.shape[2:],
    }
    row |= zip(("kernel", "stride", "padding", "dilation", "ceil_mode"), fields, strict=True)
    return Job(row, images=("input",))


MAX_POOL = Op(
    "max_pool",
    "(Tensor input, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode) -> Tensor",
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


def fold_batch_norms(vectors: Sequence[Tensor], eps: float) -> Sequence[Tensor]:
    """From every norm's gamma, then beta, mean and variance: every scale, then every shift."""
    lengths = [vector.numel() for vector in vectors[: len(vectors) // 4]]
    scale, shift = _FOLD.infer(*torch.cat(vectors).view(4, -1).unbind(), eps)
    return (*scale.split_with_sizes(lengths), *shift.split_with_sizes(lengths))


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype)


def channel_operand(vector: Tensor) -> Tensor:
    """A scale or a shift as an epilogue takes it, from a tensor of one value a channel."""
    return vector.flatten().to(accumulator_of(vector.dtype))


def broadcast_residual(residual: Tensor, input: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    return residual.expand(output_shape(input.shape, weight.shape, geometry))


def convolve(*arguments: Any) -> Tensor:
    return CONV.infer(*arguments)


def max_pool(*arguments: Any) -> Tensor:
    return MAX_POOL.infer(*arguments)


def _drop_in(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    theirs = getattr(torch, ours.__name__)

    def convolution(*args: Any, **kwargs: Any) -> Tensor:
        # A model may use `torch.func` or dual tensors inside its `forward`.
        return (theirs if is_transformed() else ours)(*args, **kwargs)

    return convolution


DROP_INS = {
    getattr(torch, name): _drop_in(getattr(home, name))
    for home, kind in ((_conv, "conv"), (_conv_transpose, "conv_transpose"))
    for name in (f"{kind}{rank}d" for rank in (1, 2, 3))
}
"""For PyTorch's convolution functions, kstamp's. These do record gradients."""
