"""`embedding_bag`."""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp.torch._embedding_bag_ops import BAG, BAG_WITH_ARGMAX
from kstamp.torch._embedding_rows import BagByRows
from kstamp.torch._launch import INDICES
from kstamp.torch._op import (
    CallKey,
    Tensors,
    check_float,
    check_tensors,
    integers,
    is_eager,
    needs_gradient,
    recall,
)

_NAME = "embedding_bag"
_CALLS = BAG.new_table()
_known_call = _CALLS.call


def _check_shapes(indices: Tensor, weights: Tensor | None) -> None:
    if weights is not None and weights.shape != indices.shape:
        raise ValueError(
            f"{_NAME}: per_sample_weights has shape {list(weights.shape)}, but input {list(indices.shape)}"
        )


def _flatten(indices: Tensor, offsets: Any, weights: Any) -> tuple[Tensor, Tensor, Tensor | None, bool]:
    """Rows of indices as one list, with its offsets, its weights, and whether the last offset is included."""
    _check_shapes(indices, weights)
    if indices.is_nested:
        return (
            indices.values().flatten(),
            indices.offsets(),
            weights if weights is None else weights.values(),
            True,
        )
    if offsets is not None:
        raise ValueError(f"{_NAME}: the rows of a 2-D input are its bags, so offsets must be None")
    offsets = torch.arange(0, indices.numel(), indices.shape[1], dtype=indices.dtype, device=indices.device)
    return indices.flatten(), offsets, weights if weights is None else weights.flatten(), False


def _widen(indices: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch takes a narrower integer type for one of the two."""
    common = torch.promote_types(indices.dtype, offsets.dtype)
    if common not in INDICES:
        raise RuntimeError(
            f"{_NAME}: input and offsets must be int32 or int64, but are {indices.dtype} and {offsets.dtype}"
        )
    return (
        indices if indices.dtype in INDICES else indices.to(common),
        offsets if offsets.dtype in INDICES else offsets.to(common),
    )


def _run(tensors: Tensors, options: tuple[Any, ...], call_key: CallKey | None = None) -> Tensor:
    if options[0] == "max" and needs_gradient(tensors):
        return BAG_WITH_ARGMAX.call(tensors, options, call_key)[0]
    return BAG.call(tensors, options, call_key)


def _check_and_run(call: tuple[Any, ...]) -> Tensor:
    if options := recall((_CALLS, call)):
        return _run(call[:4], options)
    return _run(*_checked(call), (_CALLS, call) if is_eager() else None)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _run_by_rows(tensors: Tensors, options: tuple[Any, ...], sparse: bool, scales: bool) -> Tensor:
    """Dynamo cannot trace the gradient, whose shape depends on the indices."""
    return BagByRows.apply(*tensors, options, sparse, scales)


def _checked(call: tuple[Any, ...]) -> tuple[Tensors, tuple[Any, ...]]:
    """The op's tensors and options."""
    table, indices, offsets, weights, mode, include_last_offset, padding_idx = call
    optional = {"offsets": offsets, "per_sample_weights": weights}
    check_tensors(_NAME, {"input": indices, "weight": table}, optional)
    if table.dim() != 2:
        raise ValueError(f"{_NAME}: weight must have 2 axes, but has shape {list(table.shape)}")
    if indices.dim() != 1:
        raise ValueError(f"{_NAME}: input must have 1 or 2 axes, but has shape {list(indices.shape)}")
    if offsets is None or offsets.dim() != 1:
        raise ValueError(f"{_NAME}: a 1-D input needs 1-D offsets")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f'{_NAME}: mode is {mode!r}, but must be "sum", "mean" or "max"')
    if weights is not None:
        _check_shapes(indices, weights)
        if mode != "sum":
            raise NotImplementedError(f'{_NAME}: per_sample_weights needs mode="sum", but mode is {mode!r}')
        if weights.dtype != table.dtype:
            raise RuntimeError(f"{_NAME}: per_sample_weights is {weights.dtype}, but weight is {table.dtype}")
    indices, offsets = _widen(indices, offsets)
    check_float(_NAME, "weight", table)
    if include_last_offset and offsets.shape[0] < 1:
        raise RuntimeError(f"{_NAME}: include_last_offset needs at least one offset")
    if padding_idx is not None:
        [padding_idx] = integers(_NAME, "padding_idx", padding_idx, 1)
        if not -table.shape[0] <= padding_idx < table.shape[0]:
            raise RuntimeError(f"{_NAME}: padding_idx is {padding_idx}, but weight has {table.shape[0]} rows")
    return (table, indices, offsets, weights), (mode, bool(include_last_offset), padding_idx)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """As `torch.nn.functional.embedding_bag`. `norm_type` has a meaning only with `max_norm`."""
    if isinstance(input, Tensor) and input.dim() == 2:
        input, offsets, per_sample_weights, include_last_offset = _flatten(input, offsets, per_sample_weights)
    call = (weight, input, offsets, per_sample_weights, mode, include_last_offset, padding_idx)
    if max_norm is not None or scale_grad_by_freq or sparse:
        if mode == "max" and (scale_grad_by_freq or sparse):
            raise ValueError(f'{_NAME}: mode="max" takes neither sparse nor scale_grad_by_freq')
        tensors, options = _checked(call)
        if max_norm is not None:
            torch.embedding_renorm_(weight.detach(), tensors[1], max_norm, norm_type)
        if (scale_grad_by_freq or sparse) and needs_gradient([weight]):
            return _run_by_rows(tensors, options, sparse, scale_grad_by_freq)
    output = _known_call(is_grad_enabled(), *call) if is_eager() else None
    return _check_and_run(call) if output is None else output
