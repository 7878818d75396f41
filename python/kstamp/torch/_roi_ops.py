"""The RoI ops and their gradients. Outputs are contiguous, as torchvision's are for any input."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kstamp._rows import dense_strides
from kstamp.torch._launch import FLOATS, Job, Output, bucket
from kstamp.torch._op import Gradient, Op, Tensors, wants_determinism

_POOL_OPTIONS = "int[] pooled, float spatial_scale"
_ALIGN_OPTIONS = f"{_POOL_OPTIONS}, int sampling_ratio, bool aligned"


def _row(op: str, dtype: torch.dtype, input: Sequence[int], rois: Tensor, options: Any) -> dict[str, Any]:
    """`input` is a shape."""
    row = {
        "op": op,
        "dtype": FLOATS[dtype],
        "batch": bucket(input[0]),
        "channels": input[1],
        "input": input[2:],
        "num_rois": bucket(rois.shape[0]),
    }
    return row | dict(zip(("pooled", "spatial_scale", "sampling_ratio", "aligned"), options, strict=False))


def _outputs(argmax: bool, input: Tensor, rois: Tensor, pooled: list[int], *rest: Any) -> list[Output]:
    shape = [rois.shape[0], input.shape[1], *pooled]
    return [Output(shape, "rois"), Output(shape, "rois", dtype=torch.int32)][: 1 + argmax]


def _resizable(name: str, row: dict[str, Any]) -> tuple[str, ...]:
    """A job's `images`: none where a dynamic plan's bounds would have more pixels than an i32 can name."""
    height, width = row["input"]
    return (name,) if bucket(height) * bucket(width) < 2**31 else ()


def _forward_job(row: dict[str, Any], input: Tensor) -> Job:
    job = Job(row, images=_resizable("input", row))
    if input.stride(1) == 1 and not input.is_contiguous():
        # Strides shrink with the image only in the layout's own order, so here the outputs are the views.
        box, channel, *bins = dense_strides([1, input.shape[1], *row["pooled"]])
        outputs = ("output", "argmax") if row.get("argmax") else ("output",)
        views = {name: {"strides": [box, *bins, channel]} for name in outputs}
        job.if_dynamic = {"layout": "channels_last", "tensors": views}
    return job


def _describe_pool(argmax: bool, input: Tensor, rois: Tensor, *rest: Any) -> Job:
    return _forward_job(
        _row("roi_pool", input.dtype, input.shape, rois, rest[:-1]) | {"argmax": argmax}, input
    )


def _save_pool(ctx: Any, tensors: Sequence[Any], output: Any) -> None:
    input, rois = tensors
    ctx.shape = list(input.shape)
    ctx.save_for_backward(rois, *((None, output[1]) if isinstance(output, tuple) else (input, None)))


def _pool_backward(ctx: Any, gradient: Tensor) -> Tensors:
    if not ctx.needs_input_grad[0]:
        return ()
    rois, input, argmax = ctx.saved_tensors
    if argmax is None:  # A graph that was traced for inference.
        _, argmax = POOL_WITH_ARGMAX.call((input, rois), ctx.options)
    return [_POOL_BACKWARD.call((gradient.contiguous(), rois.detach(), argmax), (ctx.shape, *ctx.options))]


def _define_pool(name: str, argmax: bool) -> Op:
    return Op(
        name,
        f"(Tensor input, Tensor rois, {_POOL_OPTIONS}) -> " + ("(Tensor, Tensor)" if argmax else "Tensor"),
        {"input": True, "rois": True},
        functools.partial(_describe_pool, argmax),
        functools.partial(_outputs, argmax),
        gradient=Gradient(_save_pool, _pool_backward),
    )


POOL = _define_pool("roi_pool", False)
POOL_WITH_ARGMAX = _define_pool("roi_pool_with_argmax", True)


def _save_align(ctx: Any, tensors: Sequence[Any], output: Tensor) -> None:
    input, rois = tensors
    ctx.shape = list(input.shape)
    ctx.save_for_backward(rois)


def _align_backward(ctx: Any, gradient: Tensor) -> Tensors:
    if not ctx.needs_input_grad[0]:
        return ()
    [rois] = ctx.saved_tensors
    return [_ALIGN_BACKWARD.call((gradient.contiguous(), rois.detach()), (ctx.shape, *ctx.options))]


ALIGN = Op(
    "roi_align",
    f"(Tensor input, Tensor rois, {_ALIGN_OPTIONS}) -> Tensor",
    {"input": True, "rois": True},
    lambda input, rois, *rest: _forward_job(
        _row("roi_align", input.dtype, input.shape, rois, rest[:-1]), input
    ),
    functools.partial(_outputs, False),
    gradient=Gradient(_save_align, _align_backward),
)


def _define_backward(name: str, tensors: Sequence[str], options: str) -> Op:
    count = len(tensors)

    def describe(*arguments: Any) -> Job:
        grad_output, rois = arguments[:2]
        shape, *rest, deterministic = arguments[count:]
        row = _row(name, grad_output.dtype, shape, rois, rest)
        return Job(row, deterministic, _resizable("grad_input", row))

    return Op(
        name,
        f"({''.join(f'Tensor {tensor}, ' for tensor in tensors)}SymInt[] shape, {options}) -> Tensor",
        dict.fromkeys(tensors, True),
        describe,
        lambda *arguments: [Output(arguments[count], None)],
        setting=wants_determinism,
    )


_POOL_BACKWARD = _define_backward("roi_pool_backward", ("grad_output", "rois", "argmax"), _POOL_OPTIONS)
_ALIGN_BACKWARD = _define_backward("roi_align_backward", ("grad_output", "rois"), _ALIGN_OPTIONS)
