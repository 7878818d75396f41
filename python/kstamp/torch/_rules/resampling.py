"""Padding, flipping and interpolation."""

import math
import struct
from fractions import Fraction

from kstamp.torch._aten import AtenOp
from kstamp.torch._rules.layers import need_fixed_sizes
from kstamp.torch._translate import Refusal, Translator, number, rule

_BORDERS = ("constant", "replication", "reflection")
"""In the order of C++'s `Border`."""


@rule("constant_pad_nd", *(f"{border}_pad{rank}d" for border in _BORDERS[1:] for rank in (1, 2, 3)))
def _pad(t: Translator, op: AtenOp) -> int:
    shape, border = t.shape(op.result), _BORDERS.index(op.name.partition("_")[0])
    amounts = t.sizes(op.arguments["padding" if border else "pad"])
    if border and min(amounts) < 0:
        raise Refusal("it crops before it pads")
    offset = [0] * (len(shape) - len(amounts) // 2) + [-before for before in amounts[-2::-2]]
    ones, fill = [1] * len(shape), number(op.arguments.get("value", 0))
    return t.graph.resample(t[op.arguments["self"]], shape, ones, offset, ones, border, fill)


@rule("flip")
def _flip(t: Translator, op: AtenOp) -> int:
    shape = t.shape(op.result)
    flipped = {axis % max(len(shape), 1) for axis in t.sizes(op.arguments["dims"])}
    step = [-1 if axis in flipped else 1 for axis in range(len(shape))]
    offset = [extent - 1 if axis in flipped else 0 for axis, extent in enumerate(shape)]
    return t.graph.resample(t[op.arguments["self"]], shape, step, offset, [1] * len(shape), 0, 0)


def _f32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _nearest_map(source: int, target: int, ratio: Fraction, is_centred: bool) -> tuple[int, int, int]:
    """The step, offset and divisor. PyTorch computes in f32, which now and then picks another pixel."""
    step, offset, divisor = (2 * ratio.numerator, ratio.numerator, 2 * ratio.denominator)
    if not is_centred:
        step, offset, divisor = ratio.numerator, 0, ratio.denominator
    scale = _f32(float(ratio))
    is_exact = Fraction(scale) == ratio and target * step < 1 << 24
    for index in () if is_exact else range(target):
        theirs = math.floor(_f32((index + 0.5 * is_centred) * scale))
        if min(theirs, source - 1) != min((index * step + offset) // divisor, source - 1):
            raise Refusal("at these sizes PyTorch's rounding picks other pixels")
    return step, offset, divisor


def _linear_map(source: int, target: int, ratio: Fraction, aligns_corners: bool) -> tuple[int, int, int]:
    if aligns_corners:
        return (source - 1, 0, target - 1) if target > 1 else (0, 0, 1)
    return 2 * ratio.numerator, ratio.numerator - ratio.denominator, 2 * ratio.denominator


@rule("interpolate")
def _interpolate(t: Translator, op: AtenOp) -> int:
    given, shape = op.arguments, t.shape(op.result)
    mode, extents = given["mode"], list(zip(t.shape(given["input"])[2:], shape[2:], strict=True))
    ratios = [Fraction(source, target) for source, target in extents]
    if given["scale_factor"] is not None and not given["recompute_scale_factor"]:
        factors = given["scale_factor"]
        factors = factors if isinstance(factors, list | tuple) else [factors] * len(extents)
        ratios = [1 / Fraction(number(factor)).limit_denominator(1 << 20) for factor in factors]
    # PyTorch's kernels differ on whether they then ignore the factor.
    for (source, target), ratio in zip(extents, ratios, strict=True):
        if target in (source, 2 * source) and ratio != Fraction(source, target):
            raise Refusal("its scale factor is nearly, but not exactly, 1 or 2")

    x = t.pointwise("identity", op.result.dtype, t[given["input"]])
    if mode in ("nearest", "nearest-exact"):
        maps = [
            _nearest_map(*pair, ratio, mode != "nearest") for pair, ratio in zip(extents, ratios, strict=True)
        ]
        step, offset, divisor = zip((1, 0, 1), (1, 0, 1), *maps, strict=True)
        inside = all(((n - 1) * s + o) // d < m for (m, n), (s, o, d) in zip(extents, maps, strict=True))
        return t.graph.resample(
            x, shape, step, offset, divisor, 0 if inside else _BORDERS.index("replication"), 0
        )
    need_fixed_sizes(t)
    if mode == "area":
        return t.graph.adaptive_pool(x, False, shape[2:])
    if not mode.endswith("linear") or given["antialias"]:
        raise Refusal("kstamp has no cubic or antialiased interpolation")
    maps = [
        _linear_map(*pair, r, bool(given["align_corners"])) for pair, r in zip(extents, ratios, strict=True)
    ]
    step, offset, divisor = zip(*maps, strict=True)
    return t.graph.resize(x, shape[2:], step, offset, divisor)
