"""Convolutions, linear layers, pools, norms and reductions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from kstamp.torch._aten import AtenOp, Value, values_in
from kstamp.torch._launch import accumulator_of
from kstamp.torch._translate import NO_KERNEL, Refusal, Translator, number, rule

_REDUCTIONS = ("sum", "mean", "amax", "amin")
"""In the order of C++'s `Reduction`."""


def need_fixed_sizes(t: Translator) -> None:
    if t.shares_kernels:
        raise Refusal("its kernel serves one image size, and the model has met many")


def _need_f32_arithmetic(x: Value) -> None:
    if x.dtype == torch.float64:
        raise Refusal("kstamp has no float64 kernel for it")


def _need_one_type(op: AtenOp) -> None:
    """The trace lets a mix pass, but a real call must raise."""
    if len({value.dtype for value in values_in(op.arguments)}) > 1 and not op.arguments.get("autocast"):
        raise Refusal("its operands differ in type")


def _per_axis(t: Translator, values: Any, rank: int) -> list[int]:
    return list(t.sizes(values if len(values) == rank else list(values) * rank))


def _per_channel(t: Translator, vector: Value, like: Value) -> int:
    return t.graph.reshape(t[vector], [1, *t.shape(vector), *[1] * (len(like.shape) - 2)])


def _affine(t: Translator, x: int, dtype: torch.dtype, scale: int | None, shift: int | None) -> int:
    for function, operand in (("mul", scale), ("add", shift)):
        x = x if operand is None else t.pointwise(function, dtype, x, operand)
    return x


def _channel_affine(t: Translator, op: AtenOp, x: int) -> int:
    like = values_in(op.result)[0]
    vectors = (
        op.arguments[name] and _per_channel(t, op.arguments[name], like) for name in ("weight", "bias")
    )
    return _affine(t, x, like.dtype, *vectors)


@rule("convolution")
def _convolution(t: Translator, op: AtenOp) -> int:
    _need_one_type(op)
    given = op.arguments
    x, weight, kernel = t[given["input"]], t[given["weight"]], t.shape(given["weight"])[2:]
    window = [kernel, *(_per_axis(t, given[name], len(kernel)) for name in ("stride", "padding", "dilation"))]
    groups = t.sizes(given["groups"])
    if given["transposed"]:
        need_fixed_sizes(t)
        y = t.graph.conv_transpose(
            x, weight, window, _per_axis(t, given["output_padding"], len(kernel)), groups
        )
    else:
        y = t.graph.conv(x, weight, window, groups)
    return _affine(t, y, op.result.dtype, None, given["bias"] and _per_channel(t, given["bias"], op.result))


def _rows(t: Translator, x: int, axes: int) -> int:
    """With all rows on the first axis, whose extent no kernel compiles in, where that is needed."""
    shape = t.graph.shape(x)
    if not t.shares_kernels and 2 <= len(shape) <= 5:
        return x
    return t.graph.reshape(x, [math.prod(shape[:-axes]), *shape[-axes:]])


@rule("linear")
def _linear(t: Translator, op: AtenOp) -> int:
    _need_one_type(op)
    dtype, bias = op.result.dtype, op.arguments["bias"]
    x, weight = (t.pointwise("identity", dtype, t[op.arguments[name]]) for name in ("input", "weight"))
    if bias and len(bias.shape) > 1:
        raise Refusal("its bias has several axes")
    y = _affine(t, t.graph.linear(_rows(t, x, 1), weight), dtype, None, bias and t[bias])
    return t.graph.reshape(y, t.shape(op.result))


@rule(
    *(
        f"{kind}{rank}d{end}"
        for kind, end in (("max_pool", "_with_indices"), ("avg_pool", ""))
        for rank in (2, 3)
    )
)
def _pool(t: Translator, op: AtenOp) -> int:
    given, is_max, rank = op.arguments, "max" in op.name, 2 if "2d" in op.name else 3
    if not is_max:
        need_fixed_sizes(t)
    if given.get("divisor_override") is not None:
        raise Refusal("kstamp has no divisor_override")
    lists = (
        given["kernel_size"],
        given["stride"] or given["kernel_size"],
        given["padding"],
        given.get("dilation", [1]),
    )
    window = [_per_axis(t, values, rank) for values in lists]
    return t.graph.pool(
        t[given["self"]], is_max, window, given["ceil_mode"], given.get("count_include_pad", True)
    )


@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_pool(t: Translator, op: AtenOp) -> int:
    need_fixed_sizes(t)
    return t.graph.adaptive_pool(
        t[op.arguments["self"]], "max" in op.name, t.sizes(op.arguments["output_size"])
    )


def _eps(op: AtenOp) -> float:
    eps = number(op.arguments["eps"] if "eps" in op.arguments else op.arguments["epsilon"])
    if not 0 <= eps < math.inf:
        raise Refusal("its eps is negative or not finite")
    return eps


@rule("_native_batch_norm_legit_no_training", "_native_batch_norm_legit", "_batch_norm_no_update")
@rule("native_batch_norm", "cudnn_batch_norm")
def _batch_norm(t: Translator, op: AtenOp) -> int:
    given, x = op.arguments, op.arguments["input"]
    vectors = [given.get(name) for name in ("weight", "bias", "running_mean", "running_var")]
    # As timm standardises a filter.
    if given.get("training") and vectors[2:] == [None, None] and x.is_weight and t.shape(x)[:-2] == [1]:
        _need_f32_arithmetic(x)
        _need_one_type(op)
        return _channel_affine(t, op, t.graph.layer_norm(t[x], 1, _eps(op), False))
    if given.get("training") or None in vectors[2:]:
        raise Refusal("it is not an inference batch-norm with running statistics")
    wide = accumulator_of(x.dtype)
    if {vector.dtype for vector in vectors if vector} not in ({x.dtype}, {wide}):
        raise Refusal("its operands differ in type")
    gamma, beta = (vector and _per_channel(t, vector, x) for vector in vectors[:2])
    mean, variance = (_per_channel(t, given[name], x) for name in ("running_mean", "running_var"))
    if gamma is not None and beta is not None:
        return t.pointwise("batch_norm", x.dtype, t[x], gamma, beta, mean, variance, t[_eps(op)])
    root = t.pointwise("sqrt", wide, t.pointwise("add", wide, variance, t[_eps(op)]))
    scale = t.pointwise("div", wide, t[1] if gamma is None else gamma, root)
    shift = t.pointwise("sub", wide, t[0] if beta is None else beta, t.pointwise("mul", wide, mean, scale))
    return _affine(t, t[x], x.dtype, scale, shift)


@rule("native_group_norm")
def _group_norm(t: Translator, op: AtenOp) -> int:
    x = op.arguments["input"]
    need_fixed_sizes(t)
    _need_f32_arithmetic(x)
    _need_one_type(op)
    groups = t.sizes(op.arguments.get("group", x.shape[1]))
    return _channel_affine(t, op, t.graph.group_norm(t[x], groups, _eps(op)))


@rule("instance_norm")
def _instance_norm(t: Translator, op: AtenOp) -> Any:
    return (_group_norm if op.arguments["use_input_stats"] else _batch_norm)(t, op)


@rule("native_layer_norm", "_fused_rms_norm")
def _layer_norm(t: Translator, op: AtenOp) -> int:
    x, axes = op.arguments["input"], len(op.arguments["normalized_shape"])
    _need_f32_arithmetic(x)
    _need_one_type(op)
    if axes > 1:
        need_fixed_sizes(t)
    y = t.graph.layer_norm(_rows(t, t[x], axes), axes, _eps(op), "rms" in op.name)
    scale, shift = (op.arguments.get(name) and t[op.arguments[name]] for name in ("weight", "bias"))
    return t.graph.reshape(_affine(t, y, x.dtype, scale, shift), t.shape(x))


def _axes(t: Translator, op: AtenOp) -> Sequence[int]:
    """Those of a reduction or a softmax."""
    x, axes = op.arguments["self"], op.arguments.get("dim")
    _need_f32_arithmetic(x)
    need_fixed_sizes(t)
    if op.result.dtype != x.dtype and op.result.dtype != torch.float32:
        raise Refusal("it narrows its input first")
    given = t.sizes([axes] if isinstance(axes, int) else axes or list(range(len(x.shape))))
    return [axis % max(len(x.shape), 1) for axis in given]


@rule(*_REDUCTIONS)
def _reduce(t: Translator, op: AtenOp) -> int:
    x = t.pointwise("identity", op.result.dtype, t[op.arguments["self"]])
    return t.graph.reshape(t.graph.reduce(x, _axes(t, op), _REDUCTIONS.index(op.name)), t.shape(op.result))


@rule("linalg_vector_norm")
def _vector_norm(t: Translator, op: AtenOp) -> int:
    if number(op.arguments["ord"]) != 2:
        raise Refusal("kstamp has only the Euclidean norm")
    x = t[op.arguments["self"]]
    total = t.graph.reduce(t.pointwise("mul", torch.float32, x, x), _axes(t, op), _REDUCTIONS.index("sum"))
    return t.graph.reshape(t.pointwise("sqrt", op.result.dtype, total), t.shape(op.result))


@rule("bmm")
def _weighted_sums(t: Translator, op: AtenOp) -> int:
    """A stack of matrices times one of columns, as global context blocks pool."""
    x, columns = op.arguments["self"], op.arguments["mat2"]
    stack, depth, count = t.shape(columns)
    if count != 1:
        raise Refusal(NO_KERNEL)
    _need_f32_arithmetic(x)
    _need_one_type(op)
    need_fixed_sizes(t)
    products = t.pointwise("mul", torch.float32, t[x], t.graph.reshape(t[columns], [stack, 1, depth]))
    total = t.graph.reduce(products, [2], _REDUCTIONS.index("sum"))
    return t.graph.reshape(t.pointwise("identity", op.result.dtype, total), t.shape(op.result))


@rule("_softmax", "_log_softmax")
def _softmax(t: Translator, op: AtenOp) -> int:
    x = t.pointwise("identity", op.result.dtype, t[op.arguments["self"]])
    return t.graph.softmax(x, _axes(t, op), "log" in op.name)
