"""Times the peers by the method of `kstamp run`: the median replay of a CUDA graph of separate calls."""

import statistics
import sys
from collections.abc import Sequence
from importlib import metadata

import torch

from case import Call, Case
from peers import make_case
from results import Problem, calls_per_graph

REPLAYS = 11
WARM_UP_REPLAYS = 3
PROFILES = 3
# About a tenth of a second, far longer than a host takes to queue one call.
BUSY_CYCLES = 200_000_000


def describe_machine() -> dict[str, str | None]:
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU. The comparison needs one, and a CUDA build.")
    torchvision = next((package.version for package in metadata.distributions(name="torchvision")), None)
    return {
        "gpu": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "torchvision": torchvision,
        "cuda": torch.version.cuda,
        "cudnn": str(torch.backends.cudnn.version()),
    }


def find_engines(problem: Problem) -> Case:
    """cuDNN tries all of its engines here, outside any timing. PyTorch remembers the fastest."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0
    torch.backends.cudnn.allow_tf32 = problem.get("math") == "tf32"
    torch.manual_seed(0)
    case = make_case(problem, "cuda")
    case.peer()
    if case.compiled:
        case.compiled()
    return case


def make_cases(problem: Problem) -> list[Case]:
    """The sets of tensors for one graph."""
    first = find_engines(problem)
    bytes_per_call = sum(tensor.nbytes for tensor in [*first.inputs, *first.peer()])
    return [first, *(make_case(problem, "cuda") for _ in range(calls_per_graph(bytes_per_call) - 1))]


def time_calls(calls: Sequence[Call]) -> float:
    """Microseconds a call."""
    # What a call sets up on first use (engines, handles, lazily loaded kernels) cannot be captured.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        calls[0]()
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        # Held to the end, or the allocator would hand every call the same output.
        outputs = [call() for call in calls]

    # The replays are queued back to back, so that the host's time to launch one is not counted.
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for _ in range(WARM_UP_REPLAYS):
        graph.replay()
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    milliseconds = [start.elapsed_time(end) for start, end in zip(marks, marks[1:], strict=False)]
    return float(statistics.median(milliseconds)) * 1e3 / len(outputs)


def waits_for_gpu(call: Call) -> bool:
    """Found with no capture, since one that fails can leave PyTorch unfit for the rows after it."""
    call()
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    awake = torch.cuda.Event()
    awake.record()
    call()
    has_waited = bool(awake.query())
    torch.cuda.synchronize()
    return has_waited


def time_kernels(calls: Sequence[Call]) -> float:
    """Microseconds a call in kernels, fills and copies alone, so the gaps between them are free."""
    totals = []
    for _ in range(PROFILES):
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            outputs = [call() for call in calls]
            torch.cuda.synchronize()
        del outputs
        on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        if not on_gpu:
            raise RuntimeError("it cannot be captured in a graph, and the profiler sees no kernels")
        totals.append(sum(event.time_range.elapsed_us() for event in on_gpu))
    return float(statistics.median(totals)) / len(calls)


def release_memory() -> None:
    """Gives PyTorch's cached blocks back, so that kstamp has the GPU's memory to itself."""
    torch.cuda.empty_cache()
