#!/usr/bin/env python3
"""Times a torchvision model through `optimize` and through torch.compile, and single calls on the host.

Models run in f16 and channels-last, in a CUDA graph. At the first batch, all sides start from empty caches.
"""

import argparse
import copy
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.nn import functional

import kstamp.torch
import timing

HOST_ROUNDS = 101
# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS_A_ROUND = 100
STEPS_A_ROUND = 10


def random_image(*shape: int) -> torch.Tensor:
    return torch.randn(shape).to("cuda", torch.float16, memory_format=torch.channels_last)


def host_microseconds(calls: Sequence[Callable[[], object]], count: int) -> list[float]:
    """The calls take turns, since a host's speed drifts by more than they differ."""
    rounds: list[list[float]] = [[] for _ in calls]
    for _ in range(HOST_ROUNDS):
        for call, times in zip(calls, rounds, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append((time.perf_counter() - start) * 1e6 / count)
    return [statistics.median(times) for times in rounds]


def training_step(function: Callable[..., torch.Tensor], *arguments: object) -> Callable[[], object]:
    """The call and its backward."""
    leaves = [value for value in arguments if isinstance(value, torch.Tensor) and value.requires_grad]
    gradient = torch.ones_like(function(*arguments))
    return lambda: torch.autograd.grad(function(*arguments), leaves, gradient)


def compare_calls(training: bool) -> dict[str, dict[str, float]]:
    x, weight = random_image(1, 64, 14, 14), random_image(64, 64, 3, 3)
    indices, table = torch.arange(32, device="cuda"), weight[:, :, 0, 0].detach()
    features, boxes = x.float(), torch.tensor([[0.0, 1, 1, 9, 9]], device="cuda")
    for tensor in (x, weight, table, features):
        tensor.requires_grad_(training)
    calls: dict[str, tuple[Any, tuple[Any, ...]]] = {
        "conv2d": (torch, (x, weight, None, 1, 1)),
        "embedding_bag": (functional, (indices, table, indices[:4])),
        "roi_pool": (torchvision.ops, (features, boxes, 7)),
        "roi_align": (torchvision.ops, (features, boxes, 7)),
    }
    bind: Any = training_step if training else partial
    with torch.set_grad_enabled(training):
        times = host_microseconds(
            [
                bind(getattr(side, name), *arguments)
                for name, (home, arguments) in calls.items()
                for side in (kstamp.torch, home)
            ],
            STEPS_A_ROUND if training else CALLS_A_ROUND,
        )
    results = {}
    for name, ours, peer in zip(calls, times[::2], times[1::2], strict=True):
        results[name] = {"ours_us": ours, "peer_us": peer}
        label = f"{name}, with backward" if training else name
        print(f"host time of {label:<29}{ours:6.1f} us, PyTorch's {peer:6.1f} us", flush=True)
    return results


def compile_frozen(model: torch.nn.Module) -> torch.nn.Module:
    # Freezing is decided while Dynamo traces, so it cannot be one of `options`.
    from torch._inductor import config  # noqa: PLC0415 - loading the compiler is part of its cold time

    config.freezing = True
    torch.compiler.reset()
    return torch.compile(model, dynamic=False)


def time_model(
    prepare: Callable[[Any], Any], model: torch.nn.Module, x: torch.Tensor
) -> tuple[float, float, Any]:
    """The seconds of `prepare` and the first call, the microseconds of a later one, and the output."""
    own = copy.deepcopy(model)
    torch.cuda.synchronize()
    start = time.perf_counter()
    prepared = prepare(own)
    output = prepared(x).float().cpu()
    seconds = time.perf_counter() - start
    return seconds, timing.time_calls([lambda: [prepared(x)]]), output


def compare_model(
    name: str, batch: int, sides: dict[str, Callable[[Any], Any]]
) -> dict[str, dict[str, float]]:
    torch.manual_seed(0)
    model = (
        torchvision.models.get_model(name).eval().to("cuda", torch.float16, memory_format=torch.channels_last)
    )
    x = random_image(batch, 3, 224, 224)
    results: dict[str, dict[str, float]] = {}
    wanted = None
    for side, prepare in sides.items():
        seconds, microseconds, output = time_model(prepare, model, x)
        # Not before the first side, whose first call should find nothing loaded.
        if wanted is None:
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
                wanted = copy.deepcopy(model).float()(x.float()).cpu()
        error = float((output - wanted).norm() / wanted.norm())
        results[side] = {"microseconds": microseconds, "first_call_seconds": seconds, "error": error}
        figures = f"{microseconds:9.1f} us, first call {seconds:5.2f} s, off f32 by {error:.1e}"
        print(f"{name} batch {batch:<4}{side:<14}{figures}", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50", help="a torchvision model (default: resnet50)")
    parser.add_argument("--batch", type=int, nargs="+", default=[64, 1], metavar="N", help="default: 64 1")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    arguments = parser.parse_args()

    sides: dict[str, Callable[[Any], Any]] = {"kstamp": kstamp.torch.optimize, "eager": lambda model: model}
    if not arguments.no_compile:
        sides["torch.compile"] = compile_frozen
    machine = timing.describe_machine() | {"kstamp": kstamp.__version__}
    print(", ".join(f"{name} {value}" for name, value in machine.items()), flush=True)
    report: dict[str, Any] = {"version": 1, "machine": machine, "model": arguments.model, "batches": {}}
    # The eager side runs before torch.compile, and so pays for the search among cuDNN's engines.
    torch.backends.cudnn.benchmark = True
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches, torch.no_grad():
        for variable in ("KSTAMP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = os.path.join(caches, variable)
        for batch in arguments.batch:
            report["batches"][batch] = compare_model(arguments.model, batch, sides)
            if "host" not in report:
                report["host"] = compare_calls(training=False)
                report["host_training"] = compare_calls(training=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
