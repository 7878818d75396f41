"""The shortest way through autograd, for a known call of a convolution that fuses at most its bias."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp.torch._conv_ops import CONV, CONV_DATA, CONV_WEIGHT, bare_gradients, has_channels_last_output
from kstamp.torch._epilogue import sum_by_channel
from kstamp.torch._op import Tensors, is_transformed, needs_dispatcher, needs_gradient


class BareConv:
    """One kind of call, with all of its backward pass that follows from its shapes and strides."""

    def __init__(self, input: Tensor, weight: Tensor, options: Sequence[Any], output: Tensor) -> None:
        self.options = options
        self.problem = (*options[:5], has_channels_last_output(input, weight))
        self.data_options = (list(input.shape[2:]), *self.problem)
        self.weight_options = (list(weight.shape[2:]), *self.problem)
        self.output_strides = output.stride()

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if needs_gradient((input, weight, bias)) and not is_transformed():
            return _record(input, weight, bias, self)
        return CONV.call((input, weight, bias, None, None, None), self.options)


class KstampConvolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, call: BareConv) -> Tensor:
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input, weight)
        return CONV.kernel(input, weight, bias, None, None, None, *call.options)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        if gradient is None:
            return None, None, None, None
        call, (input, weight), needed = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
        for_bias = sum_by_channel(gradient) if needed[2] else None
        is_followed = is_grad_enabled() or is_transformed() or needs_dispatcher((gradient,))
        if is_followed or gradient.stride() != call.output_strides:
            return *bare_gradients(input, weight, gradient, call.problem, needed), for_bias, None
        return (
            CONV_DATA.kernel(gradient, weight, None, *call.data_options) if needed[0] else None,
            CONV_WEIGHT.kernel(input, gradient, *call.weight_options) if needed[1] else None,
            for_bias,
            None,
        )


# `Function.apply` adds only Python's handling of `torch.func`.
_record = super(torch.autograd.Function, KstampConvolution).apply
