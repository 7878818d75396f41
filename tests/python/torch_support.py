"""What the tests of `kstamp.torch` share. Importing it skips the module where those cannot run."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

torch = pytest.importorskip("torch")
kstamp = pytest.importorskip("kstamp")
kt = pytest.importorskip("kstamp.torch")

DEVICE = kstamp._core.device_name
ON_GPU = DEVICE == "cuda"
if ON_GPU and not torch.cuda.is_available():
    pytest.skip("there is no GPU", allow_module_level=True)

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
F = torch.nn.functional
nn = torch.nn
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# For results of about 1: a rounding of the result, or a few of the accumulator.
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5, torch.float64: 1e-12}


@pytest.fixture(autouse=True, scope="module")
def exact_f32():
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = before


def uniform(*shape, dtype=torch.float32, scale=1.0):
    return ((torch.rand(shape, dtype=torch.float64) * 2 - 1) * scale).to(dtype).to(DEVICE)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def as_view(tensor, draw, last=False):
    """The same values: dense, off their alignment, in padded rows, or as every other element of an axis."""
    if last:
        return as_view(tensor.movedim(1, -1), draw).movedim(-1, 1)
    kind = draw.choice(["dense", "dense", "shifted", "sliced", "stepped"])
    if kind == "dense":
        return tensor.contiguous()
    if kind == "shifted":
        return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
    axis = tensor.dim() - 1 if kind == "sliced" else draw.randrange(tensor.dim())
    shape = list(tensor.shape)
    shape[axis] = shape[axis] + 3 if kind == "sliced" else shape[axis] * 2
    part = slice(1, -2) if kind == "sliced" else slice(None, None, 2)
    return tensor.new_full(shape, 99)[(slice(None),) * axis + (part,)].copy_(tensor)


def exact(value):
    """For a reference: on the CPU, and in f64."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.cpu().double() if value.is_floating_point() else value.cpu()


def assert_close(got, wanted, tolerance=None):
    tolerance = TOLERANCES[got.dtype] if tolerance is None else tolerance
    torch.testing.assert_close(exact(got), exact(wanted), atol=tolerance, rtol=tolerance, equal_nan=True)


def strides_that_matter(tensor):
    return [stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True) if extent > 1]


def compile_together(calls):
    """Spares the tests a compile each. What fails here fails again in its own test."""
    with ThreadPoolExecutor(min(16, os.cpu_count()) if ON_GPU else 1) as pool:
        for call in calls if ON_GPU else []:
            pool.submit(call)


def plan_together(calls):
    """As `compile_together`, for calls that need several plans each, in their backward too."""
    # Only this thread's calls are collected, and a GPU's backward would run on another.
    with kt._plans.compiling_together(0), torch.autograd.set_multithreading_enabled(False):
        for call in calls:
            with suppress(Exception):
                call()


def plan_count():
    return len(kt._plans._plans)


def replayed(call):
    """Captures `call`, and gives its output and what replays it."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()
    return output, graph.replay
