"""From a checked call to its plan and its launch.

A function first tries its `CallTable`, which is all C++. A call of a new kind, or one that PyTorch must see,
goes through the function's checks and `Op.call` instead, which teaches the table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kstamp import _core
from kstamp._rows import dense_strides, memory_layout, to_text
from kstamp.torch._plans import PlanKey, plan_for

DEVICE = _core.device_name
FLOATS = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
INDICES = {torch.int32: "i32", torch.int64: "i64"}

_DLPACK_DEVICES = {"cpu": 1, "cuda": 2}
_DLPACK_TYPES = dict.fromkeys(FLOATS, 2) | dict.fromkeys(INDICES, 0) | {torch.bfloat16: 4}


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    device, dtype = tensor.device, tensor.dtype
    place = (_DLPACK_DEVICES[device.type], device.index or 0)
    return (
        tensor.data_ptr(),
        *place,
        _DLPACK_TYPES[dtype],
        8 * dtype.itemsize,
        tensor.shape,
        tensor.stride(),
    )


current_stream = getattr(torch._C, f"_{DEVICE}_getCurrentRawStream", lambda gpu: 0)
_current_gpu = getattr(torch._C, f"_{DEVICE}_getDevice", lambda: 0)
# What Inductor's code allocates with. It skips the argument parser and the dispatcher.
_allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{DEVICE}", None)
TORCH = _core.Torch(
    torch.Tensor, torch.nn.Parameter, current_stream, _describe, True, _current_gpu, _allocate
)


def bucket(count: int) -> int:
    """The bound of the plan that serves `count`, as the tables round it."""
    return 1 << (count - 1).bit_length() if count else 0


def accumulator_of(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


@dataclass
class Output:
    """A tensor that an op returns. Its sizes may be symbolic."""

    shape: Sequence[int]
    counted: str | None
    """The tensor whose first extent sets this one's, if that is bucketed."""
    channels_last: bool = False
    dtype: torch.dtype | None = None
    """None for the first tensor's."""

    def strides(self) -> list[int]:
        if not self.channels_last:
            return dense_strides(self.shape)
        outer, *spatial, channel = dense_strides([self.shape[0], *self.shape[2:], self.shape[1]])
        return [outer, channel, *spatial]


@dataclass
class Job:
    """What an op makes of a call."""

    row: dict[str, Any]
    deterministic: bool = False
    images: Sequence[str] = ()
    """The tensors whose extents follow the row's `input`, where the op can take that as `dynamic`."""
    if_dynamic: dict[str, Any] = field(default_factory=dict)
    """Further fields of the `dynamic` row."""


def _layout(tensor: torch.Tensor, channels_last: bool) -> dict[str, Any]:
    shape, strides = list(tensor.shape), list(tensor.stride())
    if channels_last:
        shape, strides = shape[:1] + shape[2:] + shape[1:2], strides[:1] + strides[2:] + strides[1:2]
    return memory_layout(tensor.data_ptr(), shape, strides)


def laid_out(image: torch.Tensor, channels_last: bool) -> torch.Tensor:
    """The image itself if it is dense in that layout, else such a copy."""
    if not channels_last:
        return image.contiguous()
    last = image.movedim(1, -1)
    return image if last.is_contiguous() else last.contiguous().movedim(-1, 1)


def make_launcher(
    job: Job, tensors: Mapping[str, torch.Tensor | None], outputs: Sequence[Output]
) -> _core.Launcher | None:
    """None only inside `compiling_together`."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    channels_last = job.row.get("layout") == "channels_last"
    layouts = {name: layout for name, tensor in given.items() if (layout := _layout(tensor, channels_last))}
    gpu = next(iter(given.values())).device.index or 0
    plan = plan_for(
        PlanKey(gpu, job.deterministic, to_text(job.row | {"tensors": job.row.get("tensors", {}) | layouts}))
    )
    if plan is None:
        return None
    allocations = []
    for output in outputs:
        counted, surplus = -1, 0
        if output.counted is not None:
            counted = list(tensors).index(output.counted)
            surplus = given[output.counted].shape[0] - output.shape[0]
        allocations.append((output.shape, tuple(output.strides()), output.dtype, counted, surplus))
    return _core.Launcher(TORCH, plan, channels_last, allocations)
