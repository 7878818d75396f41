"""An embedding bag whose table's gradient is worked out for just the rows that were read."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kstamp.torch._embedding_bag_ops import BAG, FOR_WEIGHTS, for_rows
from kstamp.torch._launch import accumulator_of


def sparse_gradient(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    """Unlike `sparse_coo_tensor`, it neither checks the rows nor warns that it does not."""
    return torch.ops.aten._sparse_coo_tensor_unsafe(rows[None], values, shape, is_coalesced=True)


def _frequencies(rows: Tensor, indices: Tensor) -> Tensor:
    """How often `indices` has each of the rows."""
    ordered = indices.long().sort().values
    return torch.searchsorted(ordered, rows, right=True) - torch.searchsorted(ordered, rows)


def _gradients_of_rows(ctx: Any, gradient: Tensor, bags: list[Any]) -> tuple[Tensor, Tensor]:
    """The rows that were read, in order, and the gradient of each."""
    indices, offsets, weights = bags
    # A sum may overflow 16 bits where its share does not.
    dtype = accumulator_of(gradient.dtype) if ctx.scales else gradient.dtype
    tensors = (gradient.to(dtype), indices, offsets, weights if weights is None else weights.to(dtype))
    values, rows, count = for_rows(tensors, ctx.shape[0], ctx.options)
    read = int(count)
    rows, values = rows[:read], values[:read]
    if ctx.scales:
        values = (values / _frequencies(rows, indices)[:, None]).to(gradient.dtype)
    return rows, values


class BagByRows(torch.autograd.Function):  # type: ignore[misc]
    """For `sum` and `mean`. It takes the tensors, the options, `sparse` and `scale_grad_by_freq`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        table, *bags, ctx.options, ctx.is_sparse, ctx.scales = arguments
        ctx.shape = table.shape
        ctx.save_for_backward(table if ctx.needs_input_grad[3] else None, *bags)
        return BAG.call((table, *bags), ctx.options)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> Any:
        table, *bags = ctx.saved_tensors
        gradient = gradient.contiguous()
        rows, values = _gradients_of_rows(ctx, gradient, bags)
        if ctx.is_sparse:
            for_table = sparse_gradient(rows, values, ctx.shape)
        else:
            for_table = values.new_zeros(ctx.shape).index_put_((rows,), values)
        for_weights = None if table is None else FOR_WEIGHTS.call((gradient, *bags, table), ctx.options)
        return for_table, None, None, for_weights, None, None, None
