"""The shortest way through autograd, for a known call of a convolution that fuses at most its bias."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from kstamp import _core
from kstamp.torch._conv_ops import (
    CONV,
    CONV_DATA,
    CONV_WEIGHT,
    backward_getters,
    bare_gradients,
    has_channels_last_output,
)
from kstamp.torch._epilogue import sum_by_channel
from kstamp.torch._launch import TORCH
from kstamp.torch._op import MODES, Tensors, is_eager, is_transforming


class BareConv:
    """One kind of call, with the launchers of its forward and backward passes."""

    def __init__(
        self, launcher: _core.Launcher, tensors: Sequence[Any], options: Sequence[Any], output: Tensor
    ) -> None:
        self.options = options
        self.problem = (*options[:5], has_channels_last_output(*tensors[:2]))
        self.output_strides = output.stride()
        self.launcher = launcher
        self.dtype = output.dtype
        self.passes = _core.ConvBackward(TORCH, (*MODES, *backward_getters(self.dtype)))

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None, *absent: None) -> Tensor:
        """For an eager call that needs a gradient."""
        if is_transforming():
            return CONV.call((input, weight, bias, *absent), self.options)
        return _record(input, weight, bias, self)

    def learn_backward(self, gradient: Tensor, input: Tensor, weight: Tensor, needed: Sequence[bool]) -> None:
        """After such a backward pass has run."""
        if gradient.stride() != self.output_strides or gradient.dtype != self.dtype:
            return
        data = (gradient, weight, None, list(input.shape[2:]), *self.problem)
        for_input = CONV_DATA.launcher(*data) if needed[0] else None
        for_weight = (
            CONV_WEIGHT.launcher(input, gradient, list(weight.shape[2:]), *self.problem)
            if needed[1]
            else None
        )
        if (for_input is not None, for_weight is not None) == needed[:2]:
            self.passes.learn(for_input, for_weight, gradient, (input, weight), needed)


def _backward(ctx: Any, gradient: Tensor | None, saved: Sequence[Tensor]) -> Tensors:
    if gradient is None:
        return None, None, None, None
    call, (input, weight), needed = ctx.call, saved, ctx.needs_input_grad
    gradients = bare_gradients(input, weight, gradient, call.problem, needed)
    if is_eager() and not (is_grad_enabled() or is_transforming()):
        call.learn_backward(gradient, input, weight, needed)
    return *gradients, sum_by_channel(gradient) if needed[2] else None, None


class KstampConvolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, call: BareConv) -> Tensor:
        ctx.call, ctx.passes = call, call.passes
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input, weight)
        return call.launcher.call(input, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        return _backward(ctx, gradient, ctx.saved_tensors)


# `Function.apply` adds only Python's handling of `torch.func`.
_record = super(torch.autograd.Function, KstampConvolution).apply
# Autograd calls this. Only its compiler reads `backward`.
KstampConvolution._backward_cls.apply = _core.conv_backward_method(_backward, sum_by_channel)
