"""The embedding bag's ops: forward, with and without argmax, and a gradient each for table and weights."""

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from kstamp.torch._launch import FLOATS, INDICES, Job, Output, bucket
from kstamp.torch._op import Gradient, Op, Tensors, wants_determinism

_BAGS = "Tensor indices, Tensor offsets, Tensor? per_sample_weights"
_OPTIONS = "str mode, bool include_last_offset, int? padding_idx"
_BUCKETED = {"indices": True, "offsets": True, "per_sample_weights": True}


def _row(op: str, values: Tensor, rows: int, bags: Sequence[Any], options: Sequence[Any]) -> dict[str, Any]:
    """`values` is the table or the output's gradient."""
    indices, offsets, weights = bags
    mode, include_last_offset, padding_idx = options
    return {
        "op": op,
        "dtype": FLOATS[values.dtype],
        "index": INDICES[indices.dtype],
        "offset": INDICES[offsets.dtype],
        "num_embeddings": rows,
        "embedding_dim": values.shape[1],
        "num_bags": bucket(offsets.shape[0]) - include_last_offset,
        "total_indices": bucket(indices.shape[0]),
        "mode": mode,
        "padding_idx": padding_idx,
        "per_sample_weights": weights is not None,
        "include_last_offset": include_last_offset,
    }


def _outputs(argmax: bool, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> list[Output]:
    _, _, include_last_offset, _ = rest
    shape = [offsets.shape[0] - int(include_last_offset), table.shape[1]]
    return [Output(shape, "offsets"), Output(shape, "offsets", dtype=indices.dtype)][: 1 + argmax]


def _describe(argmax: bool, table: Tensor, *rest: Any) -> Job:
    row = _row("embedding_bag", table, table.shape[0], rest[:3], rest[3:6])
    return Job(row | {"argmax": argmax, "out_of_range": "trap"})


def _save(ctx: Any, tensors: Sequence[Any], output: Any) -> None:
    table, *bags = tensors
    argmax = output[1] if isinstance(output, tuple) else None
    reads_table = ctx.needs_input_grad[3] or (ctx.options[0] == "max" and argmax is None)
    ctx.rows = table.shape[0]
    ctx.save_for_backward(table if reads_table else None, *bags, argmax)


def _backward(ctx: Any, gradient: Tensor) -> Tensors:
    table, *bags, argmax = ctx.saved_tensors
    options, needed = ctx.options, ctx.needs_input_grad
    if options[0] == "max" and argmax is None:  # A graph that was traced for inference.
        _, argmax = BAG_WITH_ARGMAX.call((table, *bags), options)
    gradient = gradient.contiguous()
    return (
        FOR_TABLE.call((gradient, *bags, argmax), (ctx.rows, *options)) if needed[0] else None,
        None,
        None,
        FOR_WEIGHTS.call((gradient, *bags, table), options) if needed[3] else None,
    )


def _define_forward(name: str, argmax: bool) -> Op:
    return Op(
        name,
        f"(Tensor table, {_BAGS}, {_OPTIONS}) -> " + ("(Tensor, Tensor)" if argmax else "Tensor"),
        {"table": False} | _BUCKETED,
        functools.partial(_describe, argmax),
        functools.partial(_outputs, argmax),
        gradient=Gradient(_save, _backward),
    )


BAG = _define_forward("embedding_bag", False)
BAG_WITH_ARGMAX = _define_forward("embedding_bag_with_argmax", True)


def _describe_for_table(grad_output: Tensor, *rest: Any) -> Job:
    _, rows, *options, deterministic = rest[3:]
    return Job(_row("embedding_bag_backward", grad_output, rows, rest[:3], options), deterministic)


FOR_TABLE = Op(
    "embedding_bag_backward",
    f"(Tensor grad_output, {_BAGS}, Tensor? argmax, SymInt rows, {_OPTIONS}) -> Tensor",
    {"grad_output": True} | _BUCKETED | {"argmax": True},
    _describe_for_table,
    lambda grad_output, *rest: [Output([rest[4], grad_output.shape[1]], None)],
    setting=wants_determinism,
)


def _describe_for_weights(grad_output: Tensor, *rest: Any) -> Job:
    table, *options, deterministic = rest[3:]
    row = _row("embedding_bag_backward", grad_output, table.shape[0], rest[:3], options)
    return Job(row | {"grad_table": False, "grad_per_sample_weights": True}, deterministic)


FOR_WEIGHTS = Op(
    "embedding_bag_backward_weights",
    f"(Tensor grad_output, {_BAGS}, Tensor table, {_OPTIONS}) -> Tensor",
    {"grad_output": True} | _BUCKETED | {"table": False},
    _describe_for_weights,
    lambda grad_output, indices, *rest: [Output([indices.shape[0]], "indices")],
    setting=wants_determinism,
)
