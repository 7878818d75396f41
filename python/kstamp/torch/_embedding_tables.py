"""`EmbeddingTables`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from kstamp.torch._embedding_bag import embedding_bag
from kstamp.torch._embedding_tables_ops import Bags, embedding_bags
from kstamp.torch._launch import DEVICE, FLOATS, INDICES
from kstamp.torch._op import needs_gradient

_NAME = "EmbeddingTables"

OptionalTensors: TypeAlias = Sequence[Tensor | None] | Tensor | None


class _Call(NamedTuple):
    """Of one table."""

    bag: nn.EmbeddingBag
    table: Tensor
    indices: Tensor
    offsets: Any
    weights: Any


def _for_each_table(name: str, given: OptionalTensors, count: int) -> Sequence[Any]:
    if given is None:
        return [None] * count
    if len(given) != count:
        raise ValueError(f"{_NAME}: {name} has {len(given)} entries, but there are {count} tables")
    return given.unbind() if isinstance(given, Tensor) else given


def _is_usual(tensor: Any, dtypes: Any, device: torch.device) -> bool:
    return (
        isinstance(tensor, Tensor)
        and tensor.dtype in dtypes
        and tensor.device == device
        and tensor.layout == torch.strided
        and not tensor.is_nested
    )


def _kind(call: _Call) -> tuple[Any, ...] | None:
    """What the tables of one launch have in common.

    None for a call that `embedding_bag` must take, since it is rare or wrong.
    """
    bag, table, indices, offsets, weights = call
    device = table.device
    if not (
        device.type in (DEVICE, "meta")
        and _is_usual(table, FLOATS, device)
        and _is_usual(indices, INDICES, device)
    ):
        return None
    if table.dim() != 2 or not (0 < table.shape[0] < 2**31 and table.shape[1] > 0):
        return None
    if indices.dim() == 2 and offsets is None and indices.shape[1] > 0:
        bags = indices.shape[0]
    elif indices.dim() == 1 and _is_usual(offsets, (indices.dtype,), device) and offsets.dim() == 1:
        bags = offsets.shape[0] - int(bag.include_last_offset)
    else:
        return None
    if weights is not None and not (
        bag.mode == "sum" and _is_usual(weights, (table.dtype,), device) and weights.shape == indices.shape
    ):
        return None
    needs_own_gradient = bag.scale_grad_by_freq or bag.mode == "max"
    if (
        bags < 0
        or bag.mode not in ("sum", "mean", "max")
        or (needs_own_gradient and needs_gradient([table, weights]))
    ):
        return None
    if bag.max_norm is not None or not (bag.padding_idx is None or 0 <= bag.padding_idx < table.shape[0]):
        return None
    return bags, device, table.dtype, indices.dtype, bag.mode, bool(bag.include_last_offset), weights is None


def _run_alone(call: _Call) -> Tensor:
    bag = call.bag
    options = (bag.max_norm, bag.norm_type, bag.scale_grad_by_freq, bag.mode, bag.sparse)
    return embedding_bag(
        call.indices,
        call.table,
        call.offsets,
        *options,
        call.weights,
        bag.include_last_offset,
        bag.padding_idx,
    )


def _run_together(calls: Sequence[_Call]) -> Tensor:
    bags = Bags(
        [call.indices for call in calls],
        [call.offsets for call in calls if call.offsets is not None],
        [call.weights for call in calls if call.weights is not None],
        calls[0].bag.mode,
        bool(calls[0].bag.include_last_offset),
        [-1 if call.bag.padding_idx is None else call.bag.padding_idx for call in calls],
    )
    return embedding_bags([call.table for call in calls], bags, [call.bag.sparse for call in calls])


class EmbeddingTables(nn.ModuleList):  # type: ignore[misc]
    """A list of `nn.EmbeddingBag`s whose call runs them all, and concatenates their results.

    It reads each one's `weight` and options, and does not call it.
    """

    def forward(
        self,
        indices: Sequence[Tensor] | Tensor,
        offsets: OptionalTensors = None,
        per_sample_weights: OptionalTensors = None,
    ) -> Tensor:
        """Each argument has an entry for each table, as its own call takes it. It gives `[bags, columns]`."""
        count = len(self)
        if count == 0:
            raise ValueError(f"{_NAME}: there is no table")
        given = zip(
            self,
            _for_each_table("indices", indices, count),
            _for_each_table("offsets", offsets, count),
            _for_each_table("per_sample_weights", per_sample_weights, count),
            strict=True,
        )
        runs: list[tuple[Any, list[_Call]]] = []
        for place, (bag, *tensors) in enumerate(given):
            if not isinstance(bag, nn.EmbeddingBag):
                raise TypeError(
                    f"{_NAME}: module {place} must be an EmbeddingBag, but is of type {type(bag).__name__}"
                )
            call = _Call(bag, bag.weight, *tensors)
            kind = _kind(call)
            if runs and kind is not None and kind == runs[-1][0]:
                runs[-1][1].append(call)
            else:
                runs.append((kind, [call]))
        parts = [_run_alone(calls[0]) if kind is None else _run_together(calls) for kind, calls in runs]
        for part in parts:
            if part.shape[0] != parts[0].shape[0]:
                raise ValueError(
                    f"{_NAME}: one table has {parts[0].shape[0]} bags, but another {part.shape[0]}"
                )
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
