"""Elementwise ops. A kernel computes them in f32 or f64, whatever type their nodes have."""

import functools
from collections.abc import Callable

from kstamp.torch._aten import AtenOp, Value
from kstamp.torch._translate import NO_KERNEL, Refusal, Translator, number, rule

_UNARY = (
    *(
        "neg",
        "abs",
        "floor",
        "ceil",
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
    ),
    *(
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
        "erf",
        "tanh",
        "relu",
        "sigmoid",
        "silu",
        "hardswish",
    ),
    "mish",
)
_BINARY = {"maximum": "max", "minimum": "min", "_prelu_kernel": "prelu", "mul": "mul", "div": "div"}


def _start(t: Translator, op: AtenOp) -> tuple[Callable[..., int], int]:
    """A function that adds a node of the result's type, and the op's first operand."""

    def add(function: str, *inputs: int) -> int:
        return t.pointwise(function, op.result.dtype, *inputs)

    return add, t[op.arguments["self"]]


@rule(*_UNARY, "_to_copy", "gelu")
def _unary(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    name = "identity" if op.name == "_to_copy" else op.name.removesuffix("_")
    return add("gelu_tanh" if op.arguments.get("approximate") == "tanh" else name, x)


@rule(*_BINARY)
def _binary(t: Translator, op: AtenOp) -> int:
    if op.arguments.get("rounding_mode"):
        raise Refusal(NO_KERNEL)
    add, x = _start(t, op)
    return add(_BINARY[op.name.removesuffix("_")], x, t[list(op.arguments.values())[1]])


@rule("add", "sub", "rsub")
def _sum(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    y, alpha = t[op.arguments["other"]], number(op.arguments["alpha"])
    if op.name == "rsub":
        x, y = y, x
    if alpha != 1 and not isinstance(op.arguments["self" if op.name == "rsub" else "other"], Value):
        raise Refusal(NO_KERNEL)
    return add("add" if "add" in op.name else "sub", x, y if alpha == 1 else add("mul", y, t[alpha]))


@rule("addcmul")
def _add_product(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    product = add("mul", t[op.arguments["tensor1"]], t[op.arguments["tensor2"]])
    factor = number(op.arguments["value"])
    return add("add", x, product if factor == 1 else add("mul", product, t[factor]))


@rule("reciprocal", "rsqrt")
def _inverse(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    return add("div", t[1], add("sqrt", x) if "sqrt" in op.name else x)


@rule("pow")
def _power(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    exponent = op.arguments["exponent"]
    if isinstance(exponent, Value):
        return add("pow", x, t[exponent])
    # As PyTorch computes them, which differs from `pow` at minus infinity.
    if number(exponent) in (2, 3):
        return functools.reduce(lambda product, _: add("mul", product, x), range(int(exponent) - 1), x)
    if abs(exponent) == 0.5:
        return add("sqrt", x) if exponent > 0 else add("div", t[1], add("sqrt", x))
    return add("pow", x, t[exponent])


@rule("clamp", "clamp_min", "clamp_max", "hardtanh")
def _clamp(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    for function, name in (("max", "min"), ("min", "max")):
        if (bound := op.arguments.get(name, op.arguments.get(f"{name}_val"))) is not None:
            x = add(function, x, t[bound])
    return x


@rule("leaky_relu")
def _leaky_relu(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    return add("prelu", x, t[op.arguments["negative_slope"]])


@rule("hardsigmoid")
def _hard_sigmoid(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    return add("mul", add("relu6", add("add", x, t[3])), t[1 / 6])


@rule("elu")
def _elu(t: Translator, op: AtenOp) -> int:
    add, x = _start(t, op)
    alpha, scale, slope = (number(op.arguments[name]) for name in ("alpha", "scale", "input_scale"))
    below = add("mul", add("expm1", add("mul", x, t[slope])), t[alpha * scale])
    return add("where", add("less_equal", x, t[0]), below, add("mul", x, t[scale]))


@rule("softplus")
def _softplus(t: Translator, op: AtenOp) -> int:
    if (number(op.arguments["beta"]), number(op.arguments["threshold"])) != (1, 20):
        raise Refusal("kstamp has it only with the default options")
    add, x = _start(t, op)
    return add("softplus", x)
