"""`roi_pool` and `roi_align`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp.torch._launch import DEVICE, FLOATS, accumulator_of
from kstamp.torch._op import (
    CallKey,
    Op,
    Tensors,
    check_float,
    check_tensors,
    integers,
    is_eager,
    needs_gradient,
    recall,
)
from kstamp.torch._roi_ops import ALIGN, POOL, POOL_WITH_ARGMAX

_POOL_CALLS = POOL.new_table()
_ALIGN_CALLS = ALIGN.new_table()


def _to_rois(function: str, boxes: Any) -> Tensor:
    """Rows of (image, x1, y1, x2, y2). The exception's type is torchvision's."""
    if isinstance(boxes, Tensor) and boxes.dim() == 2 and boxes.shape[1] == 5:
        return boxes
    if not isinstance(boxes, list | tuple) or not all(b.dim() == 2 and b.shape[1] == 4 for b in boxes):
        raise AssertionError(f"{function}: boxes must be a Tensor[K, 5], or a Tensor[L, 4] for each image")
    # 16 bits do not hold every image's number.
    wide = [corners.to(accumulator_of(corners.dtype)) for corners in boxes]
    return torch.cat(
        [torch.nn.functional.pad(corners, (1, 0), value=image) for image, corners in enumerate(wide)]
    )


def _run(op: Op, tensors: Tensors, options: tuple[Any, ...], call_key: CallKey | None = None) -> Tensor:
    if op is POOL and needs_gradient(tensors):
        return POOL_WITH_ARGMAX.call(tensors, options, call_key)[0]
    return op.call(tensors, options, call_key)


def _check_and_run(op: Op, call_key: CallKey) -> Tensor:
    if options := recall(call_key):
        return _run(op, call_key[1][:2], options)
    input, boxes, output_size, spatial_scale, *sampling = call_key[1]
    if sampling:
        sampling = [*integers(op.name, "sampling_ratio", sampling[0], 1), bool(sampling[1])]
    rois = _to_rois(op.name, boxes)
    check_tensors(op.name, {"input": input, "boxes": rois}, {})
    check_float(op.name, "input", input)
    if input.dim() != 4:
        raise RuntimeError(f"{op.name}: input must be [N, C, H, W], but has shape {list(input.shape)}")
    wanted = accumulator_of(input.dtype)
    is_cast = (
        torch.is_autocast_enabled(DEVICE) and rois.dtype in FLOATS and accumulator_of(rois.dtype) == wanted
    )
    if rois.dtype not in (input.dtype, wanted) and not is_cast:
        raise RuntimeError(f"{op.name}: boxes are {rois.dtype}, but the input is {input.dtype}")
    rois = rois.to(wanted)
    pooled = integers(op.name, "output_size", output_size, 2)
    if min(pooled) < 0:
        raise RuntimeError(f"{op.name}: output_size is {pooled}, but cannot be negative")
    scale = float(spatial_scale)
    if not scale > 0:  # A plan's scale is positive, so this one goes into the corners.
        rois, scale = torch.cat([rois[:, :1], rois[:, 1:] * scale], dim=1), 1.0
    return _run(op, (input, rois), (pooled, scale, *sampling), call_key)


def roi_pool(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """As `torchvision.ops.roi_pool`."""
    call = (input, boxes, output_size, spatial_scale)
    output = _POOL_CALLS.call(is_grad_enabled(), *call) if is_eager() else None
    return _check_and_run(POOL, (_POOL_CALLS, call)) if output is None else output


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """As `torchvision.ops.roi_align`."""
    call = (input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    output = _ALIGN_CALLS.call(is_grad_enabled(), *call) if is_eager() else None
    return _check_and_run(ALIGN, (_ALIGN_CALLS, call)) if output is None else output
