"""Embedding bags. Each table is a node, and the graph's passes find those that can share a launch."""

from typing import Any

import torch

from kstamp.torch._aten import AtenOp, Value
from kstamp.torch._translate import Refusal, Translator, rule

_MODES = ("sum", "mean", "max")
"""In the order of C++'s `BagMode`."""


def _symbols(size: Any) -> set[Any]:
    return set(size.node.expr.free_symbols) if isinstance(size, torch.SymInt) else set()


def _inputs(t: Translator, table: Value, indices: Value, *optional: Value | None) -> list[Any]:
    """The nodes of the table, its indices, its offsets and its weights."""
    offsets = optional[0]
    # A part makes a plan for each shape.
    if offsets is not None and not _symbols(indices.shape[0]) <= _symbols(offsets.shape[0]):
        raise Refusal("its number of indices changes from call to call; EmbeddingTables is made for that")
    return [None if value is None else t[value] for value in (table, indices, *optional)]


def _bags(t: Translator, inputs: list[Any], mode: str, include_last_offset: bool, padding: int | None) -> int:
    if mode not in _MODES:
        raise Refusal("its mode is unknown")
    table, indices, offsets, weights = inputs
    return t.graph.embedding_bag(
        table, indices, offsets, weights, _MODES.index(mode), include_last_offset, padding
    )


@rule("embedding_bag", takes_indices=True)
def _embedding_bag(t: Translator, op: AtenOp) -> int:
    given = op.arguments
    inputs = _inputs(t, given["weight"], given["input"], given["offsets"], given["per_sample_weights"])
    if given["include_last_offset"] and given["offsets"] is not None:
        # On a GPU, PyTorch ends the last bag with the indices, whatever the last offset says.
        inputs[2] = t.graph.slice(inputs[2], [0], [1], t.shape(op.result)[:1])
    return _bags(
        t,
        inputs,
        given["mode"],
        False,
        None if given["padding_idx"] is None else t.sizes(given["padding_idx"]),
    )


@rule("kstamp::embedding_bag", takes_indices=True)
def _drop_in(t: Translator, op: AtenOp) -> int:
    given = op.arguments
    inputs = _inputs(t, given["table"], given["indices"], given["offsets"], given["per_sample_weights"])
    return _bags(t, inputs, given["mode"], given["include_last_offset"], given["padding_idx"])


@rule("kstamp::embedding_bags", takes_indices=True)
def _tables(t: Translator, op: AtenOp) -> int:
    given, parts = op.arguments, []
    offsets, weights = iter(given["offsets"]), iter(given["weights"])
    for table, indices, padding in zip(given["tables"], given["indices"], given["padding"], strict=True):
        inputs = _inputs(
            t, table, indices, next(offsets) if len(indices.shape) == 1 else None, next(weights, None)
        )
        parts.append(
            _bags(t, inputs, given["mode"], given["include_last_offset"], None if padding < 0 else padding)
        )
    return t.graph.concat(parts, 1)
