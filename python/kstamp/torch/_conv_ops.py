"""The three convolution ops. The gradients of each are the other two."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kstamp.torch._epilogue import sum_by_channel, through_epilogue, what_to_save
from kstamp.torch._launch import FLOATS, Job, Output, bucket, laid_out
from kstamp.torch._op import Gradient, Op, Tensors, wants_determinism

GEOMETRY = "int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups"
_cudnn_wants_determinism = torch._C._get_cudnn_deterministic

# What `torch.backends.cudnn.allow_tf32` sets. Since PyTorch 2.9 reading that can raise.
f32_precision: Callable[[], object] = (
    functools.partial(torch._C._get_fp32_precision_getter, "cuda", "conv")
    if hasattr(torch._C, "_get_fp32_precision_getter")
    else torch._C._get_cudnn_allow_tf32
)


def looks_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """As PyTorch guesses: strides grow from the channels over the width to the batch, and a tie is no."""
    reach = 0
    for axis in (1, *range(len(shape) - 1, 1, -1), 0):
        if shape[axis] == 0 or strides[axis] < max(reach, 1) or (axis == 0 and reach == strides[1]):
            return False
        reach = strides[axis] * shape[axis]
    return True


def has_channels_last_output(input: Tensor, weight: Tensor) -> bool:
    """The output's layout, as with cuDNN. A 1-D convolution is 2-D there, on a contiguous input."""
    if input.dtype == torch.float64:
        return False
    operands = [weight.unsqueeze(2)] if weight.dim() == 3 else [input, weight]
    return any(looks_channels_last(operand.shape, operand.stride()) for operand in operands)


def backward_getters(dtype: torch.dtype) -> tuple[Callable[[], object], ...]:
    """Those parts of `backward_setting` that matter to operands of this type."""
    return wants_determinism, _cudnn_wants_determinism, *([f32_precision] if dtype == torch.float32 else [])


def backward_setting() -> tuple[object, bool]:
    return f32_precision(), wants_determinism() or _cudnn_wants_determinism()


def output_shape(input: Sequence[int], weight: Sequence[int], geometry: Sequence[Any]) -> list[int]:
    """From the operands' shapes."""
    stride, begin, end, dilation = geometry[:4]
    extents = [
        (input[2 + i] + begin[i] + end[i] - dilation[i] * (weight[2 + i] - 1) - 1) // stride[i] + 1
        for i in range(len(stride))
    ]
    return [input[0], weight[0], *extents]


def conv_row(
    op: str, dtype: torch.dtype, shapes: Sequence[Sequence[int]], problem: Sequence[Any], precision: object
) -> dict[str, Any]:
    """`shapes` are the forward problem's input's and weight's."""
    input, weight = shapes
    stride, begin, end, dilation, groups, channels_last = problem
    return {
        "op": op,
        "dtype": FLOATS[dtype],
        "layout": "channels_last" if channels_last else "channels_first",
        "batch": bucket(input[0]),
        "in_channels": input[1],
        "out_channels": weight[0],
        "input": input[2:],
        "kernel": weight[2:],
        "stride": stride,
        "padding": begin,
        "padding_end": end,
        "dilation": dilation,
        "groups": groups,
        "math": "tf32" if dtype == torch.float32 and precision in ("tf32", True) else "exact",
    }


def _bare(input: Tensor, weight: Tensor, problem: Sequence[Any]) -> Tensor:
    return CONV.call((input, weight, None, None, None, None), (*problem[:5], "", 0.0))


def _for_input(grad_output: Tensor, weight: Tensor, input: Tensor, problem: Sequence[Any]) -> Tensor:
    return CONV_DATA.call((grad_output, weight, None), (list(input.shape[2:]), *problem))


def _for_weight(input: Tensor, grad_output: Tensor, weight: Tensor, problem: Sequence[Any]) -> Tensor:
    return CONV_WEIGHT.call((input, grad_output), (list(weight.shape[2:]), *problem))


def bare_gradients(
    input: Tensor, weight: Tensor, gradient: Tensor, problem: Sequence[Any], needed: Sequence[bool]
) -> Tensors:
    """Of the input and the weight, from that of the convolution before its fused steps."""
    if not (needed[0] or needed[1]):
        return None, None
    # Dense, so that two plans need not each repack it, and an expanded one costs no kernels of its own.
    gradient = laid_out(gradient, problem[-1])
    return (
        _for_input(gradient, weight, input, problem) if needed[0] else None,
        _for_weight(input, gradient, weight, problem) if needed[1] else None,
    )


def _conv_outputs(input: Tensor, weight: Tensor, *rest: Any) -> list[Output]:
    shape = output_shape(input.shape, weight.shape, rest[4:])
    return [Output(shape, "input", has_channels_last_output(input, weight))]


def _describe_conv(input: Tensor, weight: Tensor, *rest: Any) -> Job:
    *geometry, steps, slope, precision = rest[4:]
    problem = (*geometry, has_channels_last_output(input, weight))
    epilogue = [{step: slope} if step == "leaky_relu" else step for step in steps.split()]
    row = conv_row("conv", input.dtype, (input.shape, weight.shape), problem, precision)
    return Job(row | {"epilogue": epilogue}, images=("input", "residual"))


def _save_conv(ctx: Any, tensors: Tensors, output: Tensor) -> None:
    steps, slope = ctx.options[5:]
    saved = what_to_save(steps.split(), slope, tensors[2:], output, ctx.needs_input_grad[2:])
    ctx.save_for_backward(tensors[0], tensors[1], *saved)


def _conv_backward(ctx: Any, gradient: Tensor) -> Tensors:
    input, weight, *saved = ctx.saved_tensors
    *geometry, steps, slope = ctx.options
    needed = ctx.needs_input_grad

    def recompute(first_steps: Sequence[str], operands: Tensors, dtype: torch.dtype) -> Tensor:
        tensors = [
            t.to(dtype) if t is not None and t.dtype == input.dtype else t for t in (input, weight, *operands)
        ]
        return CONV.call(tensors, (*geometry, " ".join(first_steps), slope))

    gradient, for_operands = through_epilogue(gradient, steps.split(), slope, saved, needed[2:], recompute)
    problem = (*geometry, has_channels_last_output(input, weight))
    return *bare_gradients(input, weight, gradient, problem, needed), *for_operands


CONV = Op(
    "conv",
    "(Tensor input, Tensor weight, Tensor? bias, Tensor? scale, Tensor? shift, Tensor? residual, "
    f"{GEOMETRY}, str steps, float slope) -> Tensor",
    {"input": True, "weight": False, "bias": False, "scale": False, "shift": False, "residual": True},
    _describe_conv,
    _conv_outputs,
    setting=f32_precision,
    gradient=Gradient(_save_conv, _conv_backward),
)


def _save_operands(ctx: Any, tensors: Tensors, output: Tensor) -> None:
    ctx.save_for_backward(*tensors[:2])


def _data_outputs(
    grad_output: Tensor, weight: Tensor, bias: Any, extents: Any, *problem: Any
) -> list[Output]:
    groups, channels_last = problem[4:]
    return [Output([grad_output.shape[0], weight.shape[1] * groups, *extents], "grad_output", channels_last)]


def _describe_data(grad_output: Tensor, weight: Tensor, bias: Any, extents: Any, *rest: Any) -> Job:
    *problem, (precision, deterministic) = rest
    [output] = _data_outputs(grad_output, weight, bias, extents, *problem)
    row = conv_row("conv_backward_data", weight.dtype, (output.shape, weight.shape), problem, precision)
    return Job(row | {"bias": bias is not None}, deterministic, images=("grad_output",))


def _data_backward(ctx: Any, gradient: Tensor) -> Tensors:
    grad_output, weight = ctx.saved_tensors
    problem, needed = ctx.options[1:], ctx.needs_input_grad
    gradient = laid_out(gradient, problem[-1])
    return (
        _bare(gradient, weight, problem) if needed[0] else None,
        _for_weight(gradient, grad_output, weight, problem) if needed[1] else None,
        sum_by_channel(gradient) if needed[2] else None,
    )


CONV_DATA = Op(
    "conv_backward_data",
    f"(Tensor grad_output, Tensor weight, Tensor? bias, SymInt[] extents, {GEOMETRY}, bool channels_last) "
    "-> Tensor",
    {"grad_output": True, "weight": False, "bias": False},
    _describe_data,
    _data_outputs,
    setting=backward_setting,
    gradient=Gradient(_save_operands, _data_backward),
)


def _weight_outputs(input: Tensor, grad_output: Tensor, kernel: Any, *problem: Any) -> list[Output]:
    groups, channels_last = problem[4:]
    return [Output([grad_output.shape[1], input.shape[1] // groups, *kernel], None, channels_last)]


def _describe_weight(input: Tensor, grad_output: Tensor, kernel: Any, *rest: Any) -> Job:
    *problem, (precision, deterministic) = rest
    [output] = _weight_outputs(input, grad_output, kernel, *problem)
    row = conv_row("conv_backward_weight", input.dtype, (input.shape, output.shape), problem, precision)
    return Job(row, deterministic, images=("input", "grad_output"))


def _weight_backward(ctx: Any, gradient: Tensor) -> Tensors:
    input, grad_output = ctx.saved_tensors
    problem, needed = ctx.options[1:], ctx.needs_input_grad
    gradient = laid_out(gradient, problem[-1])
    return (
        _for_input(grad_output, gradient, input, problem) if needed[0] else None,
        _bare(input, gradient, problem) if needed[1] else None,
    )


CONV_WEIGHT = Op(
    "conv_backward_weight",
    f"(Tensor input, Tensor grad_output, SymInt[] kernel, {GEOMETRY}, bool channels_last) -> Tensor",
    {"input": True, "grad_output": True},
    _describe_weight,
    _weight_outputs,
    setting=backward_setting,
    gradient=Gradient(_save_operands, _weight_backward),
)
