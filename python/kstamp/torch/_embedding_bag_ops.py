"""The embedding bag's ops: forward, with and without argmax, and the gradients of table and weights."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kstamp.torch._launch import FLOATS, INDICES, Job, Output, bucket
from kstamp.torch._list_ops import define, launch
from kstamp.torch._op import Gradient, Op, Tensors, needs_dispatcher, wants_determinism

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


def _new_sparse_gradient(grad_output: Tensor, indices: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    height = torch.sym_min(rest[2], indices.shape[0])
    rows, count = (grad_output.new_empty(size, dtype=torch.int64) for size in (height, 1))
    return grad_output.new_empty(height, grad_output.shape[1]), rows, count


def _sparse_gradient(*arguments: Any) -> tuple[Tensor, ...]:
    grad_output, indices, offsets, _, rows, *options = arguments
    outputs = _new_sparse_gradient(*arguments)
    names = ("grad_output", *_BUCKETED, "grad_table", "grad_rows", "grad_count")
    named = {
        name: each for name, each in zip(names, arguments[:4] + outputs, strict=True) if each is not None
    }

    def describe(bounds: list[int]) -> tuple[dict[str, Any], list[str]]:
        row = _row("embedding_bag_backward", grad_output, rows, arguments[1:4], options)
        return row | {"total_indices": bounds[0], "sparse": True}, list(named)

    launch(list(named.values()), (rows, bucket(offsets.shape[0]), *options), [indices.shape[0]], describe)
    return outputs


_FOR_ROWS = define(
    "embedding_bag_backward_sparse",
    f"(Tensor grad_output, {_BAGS}, SymInt rows, {_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _sparse_gradient,
    _new_sparse_gradient,
)


def for_rows(tensors: Tensors, rows: int, options: Sequence[Any]) -> tuple[Tensor, ...]:
    """A plan's sparse gradient, as its values, its rows and their count, from `grad_output` and the bags."""
    return (_FOR_ROWS if needs_dispatcher(tensors) else _sparse_gradient)(*tensors, rows, *options)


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
