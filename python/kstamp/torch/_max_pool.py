"""`MaxPool2d` of channels-last tensors. PyTorch's also writes indices, which makes it slow."""

import functools
import math
from pathlib import Path

import torch
from torch import Tensor, nn

from kstamp._custom import Geometry, Kernel, Template
from kstamp._error import Error
from kstamp.torch._chain import can_take
from kstamp.torch._conv_ops import looks_channels_last
from kstamp.torch._launch import current_stream, runtime_of
from kstamp.torch._op import integers, needs_dispatcher, needs_gradient

THREADS = 256
VECTOR_BYTES = 16
# The kernel counts in 32 bits, and padding can make the output four times the input.
MOST_VECTORS = 2**29


@functools.cache
def _template() -> Template:
    return Template.from_file(Path(__file__).with_name("max_pool.cu"))


def _output_extent(extent: int, kernel: int, stride: int, pad: int, dilation: int, rounds_up: bool) -> int:
    room = extent + 2 * pad - dilation * (kernel - 1) - 1
    count = (room + (stride - 1) * rounds_up) // stride + 1
    # A last window that would start in the padding is dropped.
    return count - (rounds_up and (count - 1) * stride >= extent + pad)


@functools.lru_cache(256)
def _kernel_for(
    gpu: int, dtype: torch.dtype, image: tuple[int, ...], axes: tuple[tuple[int, ...], ...], rounds_up: bool
) -> Kernel | None:
    """None leaves the call to PyTorch, also for its errors."""
    channels, *extents = image
    vectors, ragged = divmod(channels * dtype.itemsize, VECTOR_BYTES)
    constants = {"BITS": 8 * dtype.itemsize, "MANTISSA_BITS": -round(math.log2(torch.finfo(dtype).eps))}
    constants |= {"VECTORS": vectors, "THREADS": THREADS}
    for axis, extent, (kernel, stride, pad, dilation) in zip("HW", extents, axes, strict=True):
        if ragged or min(kernel, stride, dilation) < 1 or not 0 <= pad <= kernel // 2:
            return None
        out = _output_extent(extent, kernel, stride, pad, dilation, rounds_up)
        if out < 1:
            return None
        values = {
            "IN": extent,
            "OUT": out,
            "KERNEL": kernel,
            "STRIDE": stride,
            "PAD": pad,
            "DILATION": dilation,
        }
        constants |= {f"{name}_{axis}": value for name, value in values.items()}
    try:
        return runtime_of(gpu).compile(_template(), "max_pool", **constants)
    except Error as error:
        # A host that only loads warmed kernels may lack this one.
        if error.kind in ("not_cached", "no_compiler"):
            return None
        raise


def _can_read(input: Tensor) -> bool:
    return (
        can_take(input)
        and input.dim() == 4
        and input.is_contiguous(memory_format=torch.channels_last)
        and looks_channels_last(input.shape, input.stride())
        and input.data_ptr() % VECTOR_BYTES == 0
        and input.nbytes // VECTOR_BYTES < MOST_VECTORS
    )


class MaxPool:
    """Stands in for the module's `forward`."""

    def __init__(self, pool: nn.Module) -> None:
        self.pool = pool

    def __call__(self, input: Tensor) -> Tensor:
        pool = self.pool
        is_dual = torch.autograd.forward_ad._current_level >= 0
        is_watched = is_dual or needs_dispatcher([input]) or needs_gradient([input])
        if is_watched or pool.return_indices or not _can_read(input):
            return nn.MaxPool2d.forward(pool, input)
        options = (pool.kernel_size, pool.stride or pool.kernel_size, pool.padding, pool.dilation)
        axes = tuple(zip(*(integers("max_pool2d", "a size", option, 2) for option in options), strict=True))
        gpu = input.device.index or 0
        kernel = _kernel_for(gpu, input.dtype, input.shape[1:], axes, bool(pool.ceil_mode))
        if kernel is None:
            return nn.MaxPool2d.forward(pool, input)
        shape = (*input.shape[:2], kernel.constants["OUT_H"], kernel.constants["OUT_W"])
        output = torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=torch.channels_last)
        count = output.nbytes // VECTOR_BYTES
        geometry = Geometry(-(-count // THREADS), THREADS)
        kernel.launch(geometry, input.data_ptr(), output.data_ptr(), count, stream=current_stream(gpu))
        return output
