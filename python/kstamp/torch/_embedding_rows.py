"""An embedding bag whose table's gradient is worked out for just the rows that were read."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kstamp.torch._embedding_bag_ops import BAG, FOR_TABLE, FOR_WEIGHTS
from kstamp.torch._launch import accumulator_of, bucket


def _gradients_of_rows(ctx: Any, gradient: Tensor, bags: list[Any]) -> tuple[Tensor, Tensor]:
    """The distinct rows in order, and the gradient of each: that of a table which holds only them."""
    indices, offsets, weights = bags
    mode, include_last_offset, padding_idx = ctx.options
    rows, places, counts = indices.unique(return_inverse=True, return_counts=True)
    # An index after the last bag may name no row.
    is_used = (rows >= 0) & (rows < ctx.shape[0])
    if padding_idx is not None:
        is_used &= rows != padding_idx % ctx.shape[0]
    places = places.where(is_used[places], -1)  # A plan skips these.
    # A sum may overflow 16 bits where its share does not.
    dtype = accumulator_of(gradient.dtype) if ctx.scales else gradient.dtype
    tensors = (gradient.to(dtype), places, offsets, weights if weights is None else weights.to(dtype), None)
    values = FOR_TABLE.call(tensors, (bucket(len(rows)), mode, include_last_offset, None))[: len(rows)]
    if ctx.scales:
        values = (values / counts[:, None]).to(gradient.dtype)
    return rows[is_used].long(), values[is_used]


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
            # Unlike `sparse_coo_tensor`, it neither checks the indices nor warns that it does not.
            for_table = torch.ops.aten._sparse_coo_tensor_unsafe(
                rows[None], values, ctx.shape, is_coalesced=True
            )
        else:
            for_table = values.new_zeros(ctx.shape).index_put_((rows,), values)
        for_weights = None if table is None else FOR_WEIGHTS.call((gradient, *bags, table), ctx.options)
        return for_table, None, None, for_weights, None, None, None
