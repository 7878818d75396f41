"""A convolution module and the steps after it, run as one kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn

from kstamp.torch._conv import DEFAULT_SLOPE, Geometry, ResidualMisfit, autocast_dtype, convolve
from kstamp.torch._conv_ops import CONV, f32_precision, has_channels_last_output, looks_channels_last
from kstamp.torch._launch import DEVICE, FLOATS, accumulator_of, is_capturing
from kstamp.torch._op import is_plain, needs_gradient

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CALLS = CONV.new_table()


def is_ordinary_convolution(module: nn.Module) -> bool:
    """Whether it computes what PyTorch's class does, whatever its weight comes from."""
    kind = type(module)
    return "forward" not in vars(module) and any(
        isinstance(module, base) and kind.forward is base.forward and kind._conv_forward is base._conv_forward
        for base in CONVOLUTIONS
    )


def can_take(weight: Tensor) -> bool:
    return weight.device.type == DEVICE and weight.dtype in FLOATS


def _can_add(residual: Any, input: Tensor) -> bool:
    """Autocast casts a convolution's operands but not a sum's, so a wider residual makes a wider result."""
    return (
        isinstance(residual, Tensor)
        and residual.layout == torch.strided
        and residual.device == input.device
        and residual.dtype == autocast_dtype(input)
    )


class FoldedNorm:
    """An inference batch-norm as a scale and a shift, which follow `to` and `load_state_dict`."""

    def __init__(self, norm: nn.Module) -> None:
        self.norm = norm
        self._stamp: list[Any] = []
        self._folded: tuple[Tensor, Tensor] | None = None
        self._sources: list[Tensor] = []
        """Held, so that no later tensor can take an address that is in the stamp."""
        norm.register_load_state_dict_post_hook(self._reload)
        self.get()

    def get(self) -> tuple[Tensor, Tensor]:
        # A compiled graph does not come back here, so it must do the folding itself, as must autograd's.
        if torch.compiler.is_compiling() or needs_gradient(self.norm._parameters.values()):
            return self._fold()
        sources = (*self.norm._parameters.values(), *self.norm._buffers.values())
        stamp = [(t.data_ptr(), t.is_inference() or t._version) for t in sources if t is not None]
        if self._folded is not None and stamp == self._stamp:
            return self._folded
        with torch.inference_mode(False), torch.no_grad():
            folded = self._fold()
            # What a capture computes has no value until its graph runs.
            if is_capturing(folded[0]):
                return folded
            self._stamp, self._sources = stamp, [t.detach() for t in sources if t is not None]
            return self._keep(*folded)

    def _keep(self, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
        """In the same memory where it can be, since a CUDA graph may hold its address."""
        kept = self._folded
        # A deep copy in inference mode leaves tensors that cannot be written here.
        if (
            kept is None
            or kept[0].is_inference()
            or (kept[0].device, kept[0].dtype) != (scale.device, scale.dtype)
        ):
            self._folded = scale, shift
            return self._folded
        return kept[0].copy_(scale), kept[1].copy_(shift)

    def _reload(self, *_: Any) -> None:
        """At once, as a graph's replay calls nothing; and always, as inference tensors have no version."""
        self._stamp = []
        # A partial load can leave some tensors on the meta device.
        if len({t.device for t in self.norm.state_dict().values()}) == 1:
            with torch.no_grad():
                self.get()

    def _fold(self) -> tuple[Tensor, Tensor]:
        norm = self.norm
        scale = (norm.running_var.double() + norm.eps).rsqrt()
        if norm.weight is not None:
            scale = scale * norm.weight
        shift = -scale * norm.running_mean
        if norm.bias is not None:
            shift = shift + norm.bias
        dtype = accumulator_of(norm.running_var.dtype)
        return scale.to(dtype), shift.to(dtype)


@dataclass(frozen=True)
class Step:
    name: str
    """As in an epilogue."""
    apply: Callable[..., Any]
    """What the model did. It takes the value, and for `residual` the other operand too."""
    slope: float = DEFAULT_SLOPE
    is_operand_first: bool = False


class Chain:
    """With no steps, it stands in for the module's `forward`."""

    def __init__(self, conv: nn.Module, steps: tuple[Step, ...] = ()) -> None:
        self.conv = conv
        self.steps = steps
        self._norm = next((FoldedNorm(step.apply) for step in steps if step.name == "scale_shift"), None)
        self._names = " ".join(step.name for step in steps)
        self._slope = next((step.slope for step in steps if step.name == "leaky_relu"), DEFAULT_SLOPE)
        self._is_residual_first = any(step.is_operand_first for step in steps)
        self._key = f"{self._names} {self._slope!r} {self._is_residual_first}"

    def __call__(self, input: Tensor, residual: Any = None) -> Tensor:
        conv = self.conv
        padded, padding = input, conv.padding
        if conv.padding_mode != "zeros":
            padded = nn.functional.pad(input, conv._reversed_padding_repeated_twice, mode=conv.padding_mode)
            padding = 0
        scale, shift = self._norm.get() if self._norm else (None, None)
        tensors = (padded, conv.weight, conv.bias, scale, shift, residual)
        options = (conv.stride, padding, conv.dilation, conv.groups)
        lesson = None
        if is_plain():
            key = (*tensors, *options, self._key, f32_precision())
            output = _CALLS.call(is_grad_enabled(), *key)
            if output is not None:
                return output
            lesson = (_CALLS, key)

        if self._can_fuse(padded, tensors[1], residual):
            names = self._names if conv.bias is None else "bias " + self._names
            try:
                return convolve(
                    tensors, Geometry(len(conv.kernel_size), *options), names, self._slope, lesson
                )
            except ResidualMisfit:
                pass
        return self._one_by_one(input, residual)

    def _can_fuse(self, input: Tensor, weight: Tensor, residual: Any) -> bool:
        if not can_take(weight):
            return False
        if not self.steps:
            return True
        # With no batch axis, a batch-norm would take another axis for the channels.
        if input.dim() != weight.dim() or ("residual" in self._names and not _can_add(residual, input)):
            return False
        # A sum is laid out as its first operand, and later views may count on that.
        return not self._is_residual_first or (
            residual.dim() == input.dim()
            and looks_channels_last(residual.shape, residual.stride())
            == has_channels_last_output(input, weight)
        )

    def _one_by_one(self, input: Tensor, residual: Any) -> Tensor:
        value = self.conv.forward(input) if self.steps else type(self.conv).forward(self.conv, input)
        for step in self.steps:
            if step.name != "residual":
                value = step.apply(value)
            else:
                value = step.apply(residual, value) if step.is_operand_first else step.apply(value, residual)
        return value
