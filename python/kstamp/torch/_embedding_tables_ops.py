"""The ops of many embedding tables: their bags side by side, and their gradients."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kstamp.torch._embedding_rows import sparse_gradient
from kstamp.torch._launch import FLOATS, INDICES, bucket
from kstamp.torch._list_ops import define, launch
from kstamp.torch._op import is_transformed, needs_dispatcher, needs_gradient

MOST_TABLES = 32
"""Of one plan."""

_BAGS = (
    "Tensor[] indices, Tensor[] offsets, Tensor[] weights, str mode, bool include_last_offset, int[] padding"
)


class Bags(NamedTuple):
    """What the ops take besides the tables."""

    indices: list[Tensor]
    offsets: list[Tensor]
    """Of just the tables whose indices have one axis."""
    weights: list[Tensor]
    """Of every table, or of none."""
    mode: str
    include_last_offset: bool
    padding: list[int]
    """Each table's row, or -1."""

    def number(self) -> Any:
        """Of bags. It may be symbolic."""
        if self.indices[0].dim() == 2:
            return self.indices[0].shape[0]
        return self.offsets[0].shape[0] - int(self.include_last_offset)

    def between(self, start: int, end: int) -> "Bags":
        if (start, end) == (0, len(self.indices)):
            return self
        first, last = (sum(each.dim() == 1 for each in self.indices[:place]) for place in (start, end))
        own = (self.indices[start:end], self.offsets[first:last], self.weights[start:end])
        return Bags(*own, self.mode, self.include_last_offset, self.padding[start:end])

    def by_table(self) -> Iterator[dict[str, Tensor]]:
        """Each table's tensors, under a plan's names and in its order."""
        offsets = iter(self.offsets)
        for place, indices in enumerate(self.indices):
            tensors = {"indices": indices}
            if indices.dim() == 1:
                tensors["offsets"] = next(offsets)
            if self.weights:
                tensors["per_sample_weights"] = self.weights[place]
            yield tensors


def _run_plan(
    fields: dict[str, Any], bags: Bags, shapes: Sequence[Any], tensors: Sequence[tuple[str, Any, Tensor]]
) -> None:
    """`fields` are those of just this op. Each of `tensors` comes with the two halves of its name."""
    bound = bucket(bags.number())

    def describe(bounds: list[int]) -> tuple[dict[str, Any], list[str]]:
        row = fields | {
            "dtype": FLOATS[tensors[0][2].dtype],
            "index": INDICES[bags.indices[0].dtype],
            "offset": INDICES[(bags.offsets or bags.indices)[0].dtype],
            "num_embeddings": [rows for rows, _ in shapes],
            "embedding_dim": [columns for _, columns in shapes],
            "num_bags": bound,
            "total_indices": bounds,
            "bag_length": [each.shape[1] if each.dim() == 2 else 0 for each in bags.indices],
            "mode": bags.mode,
            "padding_idx": [None if row < 0 else row for row in bags.padding],
            "per_sample_weights": bool(bags.weights),
            "include_last_offset": bags.include_last_offset,
        }
        return row, [f"{name}{place}" for name, place, _ in tensors]

    key = (*fields.values(), bound, bags.mode, bags.include_last_offset, *bags.padding, *shapes)
    counts = [each.shape[0] if each.dim() == 1 else 0 for each in bags.indices]
    launch([tensor for _, _, tensor in tensors], key, counts, describe)


def _new_output(tables: list[Tensor], *bags: Any) -> Tensor:
    return tables[0].new_empty(Bags(*bags).number(), sum(table.shape[1] for table in tables))


def _forward(tables: list[Tensor], *rest: Any) -> Tensor:
    bags, output, column = Bags(*rest), _new_output(tables, *rest), 0
    for start in range(0, len(tables) if output.shape[0] else 0, MOST_TABLES):
        some = tables[start : start + MOST_TABLES]
        own, shapes = bags.between(start, start + len(some)), [table.shape for table in some]
        tensors: list[tuple[str, Any, Tensor]] = []
        for place, named in enumerate(own.by_table()):
            tensors.append(("table", place, some[place]))
            tensors += [(name, place, tensor) for name, tensor in named.items()]
        width = sum(columns for _, columns in shapes)
        tensors.append(
            ("output", "", output if len(some) == len(tables) else output.narrow(1, column, width))
        )
        _run_plan({"op": "embedding_tables", "out_of_range": "trap"}, own, shapes, tensors)
        column += width
    return output


def _new_gradients(
    gradient: Tensor, tables: list[Tensor], rows: list[int], columns: list[int], sparse: bool, *rest: Any
) -> list[Tensor]:
    """The tables' if `rows` are given, the weights' if `tables` are, and with `sparse` rows and counts."""
    indices = Bags(*rest).indices
    heights = [
        torch.sym_min(n, each.numel()) if sparse else n for n, each in zip(rows, indices, strict=False)
    ]
    gradients = [gradient.new_empty(shape) for shape in zip(heights, columns, strict=False)]
    gradients += [gradient.new_empty(each.shape) for each in indices if tables]
    return gradients + [gradient.new_empty(n, dtype=torch.int64) for n in (*heights, len(rows)) if sparse]


def _backward(
    gradient: Tensor, tables: list[Tensor], rows: list[int], columns: list[int], sparse: bool, *rest: Any
) -> list[Tensor]:
    """For at most `MOST_TABLES`."""
    bags, outputs = Bags(*rest), _new_gradients(gradient, tables, rows, columns, sparse, *rest)
    wanted = {"grad_table": bool(rows), "grad_per_sample_weights": bool(tables), "grad_rows": sparse}
    kinds = [name for name, is_wanted in wanted.items() if is_wanted]
    tensors: list[tuple[str, Any, Tensor]] = [("grad_output", "", gradient)]
    for place, named in enumerate(bags.by_table()):
        tensors += [(name, place, tensor) for name, tensor in named.items()]
        tensors += [("table", place, tables[place])] if tables else []
        tensors += [(name, place, outputs[kind * len(columns) + place]) for kind, name in enumerate(kinds)]
    tensors += [("grad_count", "", outputs[-1])] if sparse else []
    fields = {
        "op": "embedding_tables_backward",
        "grad_table": bool(rows),
        "grad_per_sample_weights": bool(tables),
        "sparse": sparse,
    }
    shapes = list(zip(rows or [table.shape[0] for table in tables], columns, strict=True))
    _run_plan(fields, bags, shapes, tensors)
    return outputs


_FORWARD = define("embedding_bags", f"(Tensor[] tables, {_BAGS}) -> Tensor", _forward, _new_output)
_BACKWARD = define(
    "embedding_bags_backward",
    f"(Tensor gradient, Tensor[] tables, SymInt[] rows, SymInt[] columns, bool sparse, {_BAGS}) -> Tensor[]",
    _backward,
    _new_gradients,
)


def _save(ctx: Any, tables: list[Tensor], bags: Bags, sparse: Sequence[bool]) -> None:
    ctx.shapes = [table.shape for table in tables]
    ctx.options, ctx.offset_count = bags[3:], len(bags.offsets)
    weights: Sequence[Tensor | None] = bags.weights or [None] * len(tables)
    ctx.needs = [
        (table.requires_grad, table.requires_grad and is_sparse, each is not None and each.requires_grad)
        for table, is_sparse, each in zip(tables, sparse, weights, strict=True)
    ]
    read = [table if need[2] else None for table, need in zip(tables, ctx.needs, strict=True)]
    ctx.save_for_backward(*read, *bags.indices, *bags.offsets, *bags.weights)


def _runs(needs: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """The neighbours that one plan can serve."""
    start = 0
    for _, alike in itertools.groupby(needs):
        end = start + len(list(alike))
        yield from ((first, min(first + MOST_TABLES, end)) for first in range(start, end, MOST_TABLES))
        start = end


def _gradients(ctx: Any, gradient: Tensor) -> tuple[list[Tensor | None], list[Tensor | None]]:
    """Those of the tables, and of their weights."""
    saved, count = list(ctx.saved_tensors), len(ctx.shapes)
    split = 2 * count + ctx.offset_count
    bags = Bags(saved[count : 2 * count], saved[2 * count : split], saved[split:], *ctx.options)
    if bags.mode == "max":
        raise NotImplementedError('kstamp.torch\'s embedding_bags has no gradient for mode="max"')
    gradient, columns = gradient.contiguous(), [shape[1] for shape in ctx.shapes]
    for_tables: list[Tensor | None] = [None] * count
    for_weights: list[Tensor | None] = [None] * len(bags.weights)
    backward = _BACKWARD if needs_dispatcher([gradient, *saved]) else _backward
    for start, end in _runs(ctx.needs):
        (of_tables, sparse, of_weights), size = ctx.needs[start], end - start
        if not (of_tables or of_weights):
            continue
        outputs = backward(
            gradient.narrow(1, sum(columns[:start]), sum(columns[start:end])),
            saved[start:end] if of_weights else [],
            [shape[0] for shape in ctx.shapes[start:end]] if of_tables else [],
            columns[start:end],
            sparse,
            *bags.between(start, end),
        )
        if sparse:
            listed = zip(
                outputs[-1].tolist(), outputs[-1 - size :], outputs, ctx.shapes[start:end], strict=False
            )
            for_tables[start:end] = [
                sparse_gradient(rows[:n], values[:n], shape) for n, rows, values, shape in listed
            ]
        elif of_tables:
            for_tables[start:end] = outputs[:size]
        if of_weights:
            for_weights[start:end] = outputs[size * of_tables :][:size]
    return for_tables, for_weights


def _save_for_op(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    _save(ctx, inputs[0], Bags(*inputs[1:]), [False] * len(inputs[0]))


def _gradients_of_op(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    for_tables, for_weights = _gradients(ctx, gradient)
    return for_tables, [None] * len(for_tables), [None] * ctx.offset_count, for_weights, None, None, None


def _refuse_double_backward(ctx: Any, gradients: Any) -> Any:
    raise NotImplementedError("kstamp.torch's embedding tables have no double backward")


torch.library.register_autograd(_FORWARD, _gradients_of_op, setup_context=_save_for_op)
torch.library.register_autograd(_BACKWARD, _refuse_double_backward)


class _RecordedBags(torch.autograd.Function):  # type: ignore[misc]
    """Takes less host time than the op, and its gradients may be sparse. The tables and weights come last."""

    @staticmethod
    def forward(ctx: Any, bags: Bags, sparse: Sequence[bool], *tensors: Tensor) -> Tensor:
        tables = list(tensors[: len(sparse)])
        _save(ctx, tables, bags, sparse)
        is_plain = not needs_dispatcher([*tensors, *bags.indices, *bags.offsets])
        return (_forward if is_plain else _FORWARD)(tables, *bags)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> Any:
        for_tables, for_weights = _gradients(ctx, gradient)
        return None, None, *for_tables, *for_weights


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _record(tables: list[Tensor], bags: Bags, sparse: Sequence[bool]) -> Tensor:
    """Dynamo cannot trace a sparse gradient, whose shape depends on the indices."""
    return _RecordedBags.apply(bags, sparse, *tables, *bags.weights)


def embedding_bags(tables: list[Tensor], bags: Bags, sparse: Sequence[bool]) -> Tensor:
    """Runs a checked call."""
    if not torch.compiler.is_compiling() and is_transformed():
        raise NotImplementedError(
            "kstamp.torch's embedding tables take no forward-mode gradient or torch.func"
        )
    if any(sparse) and needs_gradient(tables):
        return _record(tables, bags, sparse)
    if tables[0].is_meta or needs_dispatcher([*tables, *bags.indices, *bags.offsets, *bags.weights]):
        return _FORWARD(tables, *bags)
    return _record(tables, bags, sparse) if needs_gradient(tables + bags.weights) else _forward(tables, *bags)
