"""The ops between convolutions, epilogue included, as PyTorch runs them eagerly and compiled."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from case import DTYPES, Case, image, uniform
from results import Problem

Tensors = dict[str, torch.Tensor]

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "hardswish": functional.hardswish,
    "tanh(x)": torch.tanh,
}
STEP_TENSORS = {
    "bias": {"bias": "channel"},
    "scale_shift": {"scale": "channel", "shift": "channel"},
    "gate": {"gate": "image_channel"},
    "residual": {"residual": "element"},
}


def steps_of(problem: Problem) -> list[tuple[str, Any]]:
    """Each step's name or code, and its number or its tensor's name."""
    steps = problem.get("epilogue", [])
    pairs = [(step, step) if isinstance(step, str) else next(iter(step.items())) for step in steps]
    return [(argument if name == "expr" else name, argument) for name, argument in pairs]


def is_image(problem: Problem) -> bool:
    return "layout" in problem


def axes_of(problem: Problem, field: str, default: int | None = None) -> list[int]:
    values: list[Any] = list(problem.get(field) or [default])
    return values * len(problem["input"]) if len(values) == 1 else values


def resampled(problem: Problem, x: torch.Tensor) -> torch.Tensor:
    shape = problem["shape"]
    if "offset" in problem:
        ends = [
            (-start, want - have + start)
            for start, want, have in zip(problem["offset"], shape, x.shape, strict=True)
        ]
        return functional.pad(x, [end for pair in reversed(ends) for end in pair])
    if list(x.shape) == shape:
        return x
    return functional.interpolate(x.movedim(-1, 1), size=shape[1:-1]).movedim(1, -1)


def pooled(problem: Problem, x: torch.Tensor) -> torch.Tensor:
    kind = problem["op"].removesuffix("_pool")
    if problem.get("adaptive"):
        return getattr(functional, f"adaptive_{kind}_pool{x.dim() - 2}d")(x, axes_of(problem, "adaptive"))
    window = axes_of(problem, "kernel"), axes_of(problem, "stride"), axes_of(problem, "padding", 0)
    return getattr(functional, f"{kind}_pool{x.dim() - 2}d")(x, *window)


def transposed(problem: Problem, tensors: Tensors, bias: torch.Tensor | None) -> torch.Tensor:
    x, weight = tensors["input"], tensors["weight"]
    stride, dilation = axes_of(problem, "stride", 1), axes_of(problem, "dilation", 1)
    padding, extra = axes_of(problem, "padding", 0), axes_of(problem, "output_padding", 0)
    return torch.convolution(
        x, weight, bias, stride, padding, dilation, True, extra, problem.get("groups", 1)
    )


OPS: dict[str, Callable[[Problem, Tensors, Sequence[Any]], torch.Tensor]] = {
    "pointwise": lambda p, t, _: resampled(p, t["input"]),
    "max_pool": lambda p, t, _: pooled(p, t["input"]),
    "avg_pool": lambda p, t, _: pooled(p, t["input"]),
    "resize": lambda p, t, _: functional.interpolate(
        t["input"], size=p["output"], mode="bilinear", align_corners=p.get("align_corners", False)
    ),
    "reduce": lambda p, t, _: getattr(torch, p["reduction"])(t["input"], p["axes"], keepdim=True),
    "softmax": lambda p, t, _: torch.softmax(t["input"], p["axes"][0]),
    "group_norm": lambda p, t, affine: functional.group_norm(t["input"], p["groups"], affine[0], affine[1]),
    "layer_norm": lambda p, t, affine: functional.layer_norm(
        t["input"], p["shape"][-1:], affine[0], affine[1]
    ),
    "linear": lambda _, t, affine: functional.linear(t["input"], t["weight"], affine[1]),
    "conv_transpose": lambda p, t, affine: transposed(p, t, affine[1]),
}
"""Each takes the scale and the shift of the step that PyTorch's op has built in, or None."""
BUILT_IN_STEP = {
    "group_norm": "scale_shift",
    "layer_norm": "scale_shift",
    "linear": "bias",
    "conv_transpose": "bias",
}


def compute(problem: Problem, steps: Sequence[tuple[str, Any]], tensors: Tensors) -> torch.Tensor:
    affine: list[torch.Tensor | None] = [None, None]
    if steps and steps[0][0] == BUILT_IN_STEP.get(problem["op"]):
        names = ("scale", "shift") if steps[0][0] == "scale_shift" else ("", "bias")
        affine = [tensors[name].flatten() if name else None for name in names]
        steps = steps[1:]
    y = OPS[problem["op"]](problem, tensors, affine)
    for step, argument in steps:
        if step == "scale_shift":
            y = torch.addcmul(tensors["shift"], y, tensors["scale"])
        elif step == "leaky_relu":
            y = functional.leaky_relu(y, argument)
        elif step in STEP_TENSORS:
            y = y * tensors[argument] if step == "gate" else y + tensors[argument]
        else:
            y = ACTIVATIONS[step](y)
    # A pointwise row may do nothing but move its input to other strides.
    return tensors["output"].copy_(y) if "output" in tensors else y


def strided(problem: Problem, name: str, shape: Sequence[int], dtype: str, device: str) -> torch.Tensor:
    strides = problem.get("tensors", {}).get(name, {}).get("strides")
    if strides is None:
        return uniform(shape, DTYPES[dtype], device)
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return uniform([span], DTYPES[dtype], device).as_strided(shape, strides)


def main_tensors(problem: Problem, device: str) -> Tensors:
    dtype = problem["dtype"]
    if problem["op"] == "linear":
        shapes = {"input": problem["rows"], "weight": [problem["out_features"]]}
        return {
            name: uniform([*rows, problem["in_features"]], DTYPES[dtype], device)
            for name, rows in shapes.items()
        }
    if is_image(problem):
        channels = problem.get("channels") or problem["in_channels"]
        tensors = {"input": image(problem, problem["batch"], channels, problem["input"], device)}
        if "out_channels" in problem:
            filters = problem["out_channels"] // problem.get("groups", 1)
            tensors["weight"] = image(problem, channels, filters, axes_of(problem, "kernel"), device)
        return tensors
    tensors = {"input": strided(problem, "input", problem.get("input") or problem["shape"], dtype, device)}
    if problem["op"] == "pointwise" and not problem.get("epilogue"):
        tensors["output"] = strided(
            problem, "output", problem["shape"], problem.get("output_dtype", dtype), device
        )
    return tensors


def operand(result: torch.Tensor, per: str, channel_axis: int) -> torch.Tensor:
    if per == "element":
        return torch.empty_like(result).uniform_(-1, 1)
    kept = {"scalar": (), "channel": (channel_axis,), "image_channel": (0, channel_axis)}[per]
    shape = [extent if axis in kept else 1 for axis, extent in enumerate(result.shape)]
    return result.new_empty(shape).uniform_(-1, 1)


@functools.lru_cache(maxsize=1)
def compiled(row: str) -> Callable[[Tensors], torch.Tensor]:
    torch.compiler.reset()
    problem = json.loads(row)
    steps = steps_of(problem)
    function: Callable[[Tensors], torch.Tensor] = torch.compile(
        lambda tensors: compute(problem, steps, tensors), dynamic=False, fullgraph=True
    )
    return function


def make_case(problem: Problem, device: str) -> Case:
    steps = steps_of(problem)
    tensors = main_tensors(problem, device)
    result = compute(problem, [], tensors)
    declared: Mapping[str, Mapping[str, str]] = problem.get("operands", {})
    for step, argument in steps:
        if step not in {*STEP_TENSORS, *ACTIVATIONS, "leaky_relu"}:
            raise ValueError(f"the step {step} has no peer")
        for default, per in STEP_TENSORS.get(step, {}).items():
            name = default if argument == step else argument
            channel_axis = 1 if is_image(problem) else result.dim() - 1
            tensors[name] = operand(result, declared.get(name, {}).get("per", per), channel_axis)
    row = json.dumps(problem)
    return Case(
        [tensor for name, tensor in tensors.items() if name != "output"],
        lambda: [compute(problem, steps, tensors)],
        compiled=lambda: [compiled(row)(tensors)],
    )
