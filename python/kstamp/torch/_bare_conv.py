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
    backward_setting,
    bare_gradients,
    has_channels_last_output,
)
from kstamp.torch._epilogue import sum_by_channel
from kstamp.torch._launch import TORCH
from kstamp.torch._op import Tensors, is_eager, is_transforming


class BareConv:
    """One kind of call, with the launchers of its forward and backward passes."""

    def __init__(
        self, launcher: _core.Launcher, tensors: Sequence[Any], options: Sequence[Any], output: Tensor
    ) -> None:
        self.options = options
        self.problem = (*options[:5], has_channels_last_output(*tensors[:2]))
        self.output_strides = output.stride()
        self.launcher = launcher
        self.backwards = _core.CallTable(TORCH, [False] * 3)
        """The launchers of the two gradients, by the kind of backward pass."""

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None, *absent: None) -> Tensor:
        """For an eager call that needs a gradient."""
        if is_transforming():
            return CONV.call((input, weight, bias, *absent), self.options)
        return _record(input, weight, bias, self)

    def learn_backward(self, gradient: Tensor, input: Tensor, weight: Tensor, needed: Sequence[bool]) -> None:
        """After such a backward pass has run."""
        if gradient.stride() != self.output_strides:
            return
        launchers = (
            CONV_DATA.launcher(gradient, weight, None, list(input.shape[2:]), *self.problem),
            CONV_WEIGHT.launcher(input, gradient, list(weight.shape[2:]), *self.problem),
        )
        if all(launcher or not is_needed for launcher, is_needed in zip(launchers, needed, strict=False)):
            self.backwards.remember(launchers, gradient, input, weight, needed, backward_setting())


class KstampConvolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, call: BareConv) -> Tensor:
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input, weight)
        return call.launcher.call(input, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Tensors:
        if gradient is None:
            return None, None, None, None
        call, (input, weight), needed = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
        for_bias = sum_by_channel(gradient) if needed[2] else None
        is_unseen = is_eager() and not (is_grad_enabled() or is_transforming())
        if is_unseen and (
            known := call.backwards.recall(gradient, input, weight, needed, backward_setting())
        ):
            return (
                known[0].call(gradient, weight) if needed[0] else None,
                known[1].call(input, gradient) if needed[1] else None,
                for_bias,
                None,
            )
        gradients = bare_gradients(input, weight, gradient, call.problem, needed)
        if is_unseen:
            call.learn_backward(gradient, input, weight, needed)
        return *gradients, for_bias, None


# `Function.apply` adds only Python's handling of `torch.func`, and the node's `apply` only the choice of `vjp`.
_record = super(torch.autograd.Function, KstampConvolution).apply
KstampConvolution._backward_cls.apply = KstampConvolution.backward
