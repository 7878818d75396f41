"""What the code that Inductor generates calls, as `extern_kernels.kstamp_*`.

That code outlives the process in Inductor's cache, so each call carries all that it needs.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch._inductor.select_algorithm import extern_kernels

from kstamp.torch._conv_ops import (
    CONV_DATA,
    CONV_WEIGHT,
    GEOMETRY,
    backward_setting,
    conv_row,
    f32_precision,
    output_shape,
)
from kstamp.torch._launch import Job, Output
from kstamp.torch._op import Op
from kstamp.torch._plans import compiling_together, thread_state

TensorLayout = tuple[torch.dtype, Sequence[int], Sequence[int], int]
"""The type, shape, strides and offset."""
ExpectedCall = tuple[int, Callable[..., Tensor], Sequence[TensorLayout | None], Sequence[Any]]
"""The GPU, the function, its tensors and its options."""


def _forward_outputs(input: Tensor, weight: Tensor, bias: Any, *problem: Any) -> list[Output]:
    return [Output(output_shape(input.shape, weight.shape, problem), "input", problem[-1])]


def _describe_forward(input: Tensor, weight: Tensor, bias: Any, *rest: Any) -> Job:
    *problem, precision = rest
    row = conv_row("conv", input.dtype, (input.shape, weight.shape), problem, precision)
    return Job(row | {"epilogue": [] if bias is None else ["bias"]}, images=("input",))


CONV_IN_LAYOUT = Op(
    "conv_in_layout",
    f"(Tensor input, Tensor weight, Tensor? bias, {GEOMETRY}, bool channels_last) -> Tensor",
    {"input": True, "weight": False, "bias": False},
    _describe_forward,
    _forward_outputs,
    setting=f32_precision,
)
"""It is told its output's layout, since the strides of small tensors are ambiguous."""


# A plan takes its tensor called `residual` before the output, where the launcher puts it.
_FUSED_STEPS = {"add": "residual", "relu_backward": {"expr": "residual <= 0 ? 0 : x"}}


def _fused_data_outputs(grad_output: Tensor, weight: Tensor, operand: Tensor, *options: Any) -> list[Output]:
    return [Output(operand.shape, "grad_output", options[-1])]


def _describe_fused_data(grad_output: Tensor, weight: Tensor, operand: Tensor, step: str, *rest: Any) -> Job:
    """As a transposed convolution, which takes any epilogue."""
    *problem, (precision, deterministic) = rest
    stride, begin, end, dilation = problem[:4]
    shapes = grad_output.shape, (operand.shape[1], *weight.shape[1:])
    output_padding = [
        (extent + begin[i] + end[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1) % stride[i]
        for i, extent in enumerate(operand.shape[2:])
    ]
    fields = {
        "output_padding": output_padding,
        "epilogue": [_FUSED_STEPS[step]],
        "operands": {"residual": {"per": "element"}},
    }
    return Job(conv_row("conv_transpose", weight.dtype, shapes, problem, precision) | fields, deterministic)


FUSED_CONV_DATA = Op(
    "conv_backward_data_fused",
    f"(Tensor grad_output, Tensor weight, Tensor residual, str step, {GEOMETRY}, bool channels_last) "
    "-> Tensor",
    {"grad_output": True, "weight": False, "residual": True},
    _describe_fused_data,
    _fused_data_outputs,
    setting=backward_setting,
)
"""The data gradient and one step: adding `residual`, or the gradient of the ReLU whose output it is."""


def _meta_tensor(layout: TensorLayout) -> Tensor:
    dtype, shape, strides, offset = layout
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta").as_strided(shape, strides, offset)


def _compile_together(list_calls: Callable[[], Sequence[ExpectedCall]]) -> None:
    # A call that fails here compiles alone when it runs, or raises there.
    with suppress(Exception):
        calls = list_calls()
        for gpu in {call[0] for call in calls}:
            with compiling_together(gpu):
                for _, function, layouts, options in (call for call in calls if call[0] == gpu):
                    function(*[layout and _meta_tensor(layout) for layout in layouts], *options)


def _expect(list_calls: Callable[[], Sequence[ExpectedCall]] | None) -> None:
    """Until it is given None, the first call that lacks its plan makes the plans of all these calls."""
    thread_state.before_compiling = list_calls and functools.partial(_compile_together, list_calls)


extern_kernels.kstamp_expect = _expect
for _op in (CONV_IN_LAYOUT, CONV_DATA, FUSED_CONV_DATA, CONV_WEIGHT):
    setattr(extern_kernels, f"kstamp_{_op.name}", _op.kernel)
