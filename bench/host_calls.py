#!/usr/bin/env python3
"""Times a call of each `kstamp.torch` function on the host, alone and with its backward, beside PyTorch's."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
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


def compare_calls(training: bool) -> None:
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
    for name, ours, peer in zip(calls, times[::2], times[1::2], strict=True):
        label = f"{name}, with backward" if training else name
        print(f"host time of {label:<29}{ours:6.1f} us, PyTorch's {peer:6.1f} us", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(", ".join(f"{name} {value}" for name, value in timing.describe_machine().items()), flush=True)
    compare_calls(training=False)
    compare_calls(training=True)


if __name__ == "__main__":
    main()
