#!/usr/bin/env python3
"""Times a training step through kstamp and through plain torch.compile, and compares their loss curves.

A step is the forward and backward passes and SGD, under bf16 autocast and in channels-last. Each side
compiles in a process of its own, from empty caches. All start from the same weights and see the same batches.
"""

import argparse
import collections
import itertools
import json
import os
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

# The usual check for a GPU would start CUDA, after which no fork can use it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from torch import Tensor, nn
from torch._inductor import config
from torch.nn import functional

import kstamp
import kstamp.torch
from networks import ALL_NETWORKS, Network
from side_processes import Figures, run_sides

DEVICE = kstamp._core.device_name
SIDES: dict[str, Callable[[nn.Module], Any]] = {
    "kstamp": partial(torch.compile, backend="kstamp"),
    "compile": torch.compile,
    "eager": lambda model: model,
}
BATCHES = 10
"""A round of steps takes each once."""
PROFILED_STEPS = 3
PROFILED_KERNELS = 40


class Job(NamedTuple):
    network: str
    side: str


def make_batches(network: Network, model: nn.Module, size: int) -> list[tuple[Tensor, Tensor]]:
    """Noisy images whose colour tells their class, so that the loss falls."""
    with torch.no_grad():
        classes = model.eval()(network.example(1, DEVICE)).shape[1]
    torch.manual_seed(1)
    colours = torch.randn(classes, network.shape[0], 1, 1, device=DEVICE)
    labels = torch.randint(classes, (BATCHES, size), device=DEVICE)
    images = (network.example(size, DEVICE) + colours[each] for each in labels)
    return [(x.contiguous(memory_format=torch.channels_last), y) for x, y in zip(images, labels, strict=True)]


class Training:
    """One side's model, optimizer and losses so far."""

    def __init__(self, job: Job, batch: int) -> None:
        network = ALL_NETWORKS[job.network]
        torch.manual_seed(0)
        model = network.make().to(DEVICE, memory_format=torch.channels_last)
        self._batches = itertools.cycle(make_batches(network, model, batch))
        self._optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        self._forward = SIDES[job.side](model.train())
        self._synchronize = torch.get_device_module(DEVICE).synchronize
        self._losses: list[Tensor] = []

    def step(self) -> None:
        images, labels = next(self._batches)
        self._optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = functional.cross_entropy(self._forward(images), labels, label_smoothing=0.1)
        loss.backward()
        self._optimizer.step()
        self._losses.append(loss.detach())

    def first_step(self) -> float:
        start = time.perf_counter()
        self.step()
        self._synchronize()
        return time.perf_counter() - start

    def run(self, steps: int) -> Figures:
        """The host's time is that of a step which finds the GPU idle, and so need not wait for it."""
        totals, on_host = [], []
        while (count := min(BATCHES, steps - len(self._losses))) > 0:
            start = time.perf_counter()
            self.step()
            on_host.append(time.perf_counter() - start)
            for _ in range(count - 1):
                self.step()
            self._synchronize()
            totals.append((time.perf_counter() - start) / count)
        return {
            "milliseconds": statistics.median(totals) * 1e3,
            "host_milliseconds": statistics.median(on_host) * 1e3,
            "losses": torch.stack(self._losses).tolist(),
        }

    def graphs_as_written(self) -> list[str]:
        """The reason for each that kstamp did not hand to Inductor."""
        return [line for line in kstamp.torch.explain(self._forward).splitlines() if ": forward: " in line]

    def profile(self) -> Figures:
        """For one step: the time in all kernels, in Triton's, and in each of the costliest."""
        kind = DEVICE.upper()
        activities = [getattr(torch.profiler.ProfilerActivity, kind)]
        with torch.profiler.profile(activities=activities, acc_events=True) as profile:
            for _ in range(PROFILED_STEPS):
                self.step()
            self._synchronize()
        times = collections.defaultdict(list)
        for event in profile.events():
            if event.device_type == getattr(torch.autograd.DeviceType, kind):
                times[event.name].append(event.time_range.elapsed_us() / PROFILED_STEPS)
        kernels: list[Figures] = [
            {"name": name, "launches": len(each) / PROFILED_STEPS, "microseconds": sum(each)}
            for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))
        ]
        return {
            "kernel_microseconds": sum(kernel["microseconds"] for kernel in kernels),
            "triton_microseconds": sum(k["microseconds"] for k in kernels if k["name"].startswith("triton")),
            "kernels": kernels[:PROFILED_KERNELS],
        }


def prepare(job: Job, arguments: argparse.Namespace) -> Callable[[], Figures]:
    warnings.filterwarnings("error", "kstamp:")
    torch.set_num_threads(1)
    config.compile_threads = max(1, (os.cpu_count() or 1) // 2)
    config.fallback_random = True  # So that all sides drop out the same elements.
    training = Training(job, arguments.batch)
    torch.backends.cudnn.benchmark = True
    figures: Figures = {"first_step_seconds": training.first_step()}
    figures["as_written"] = training.graphs_as_written()
    if job.side == "eager":  # Only its losses count, so it runs while the others compile.
        return partial(dict, losses=training.run(arguments.steps)["losses"])
    return lambda: figures | training.run(arguments.steps) | (training.profile() if arguments.profile else {})


def largest_gap(losses: Sequence[float], reference: Sequence[float]) -> float:
    """NaN if either curve has one."""
    return float((torch.tensor(losses) / torch.tensor(reference) - 1).abs().max())


def describe(result: Figures) -> str:
    heading = f"{result['network']:<22}{result['side']:<10}"
    if "failure" in result:
        return f"{heading}{result['failure']}"
    line = f"{heading}loss {result['losses'][0]:.3f} to {result['losses'][-1]:.3f}"
    if "milliseconds" in result:
        line += (
            f", {result['milliseconds']:.2f} ms a step, {result['host_milliseconds']:.2f} on the host, "
            f"first step {result['first_step_seconds']:.0f} s"
        )
    return "\n".join([line, *result.get("as_written", [])])


def compare(network: str, sides: dict[str, Figures]) -> None:
    if "kstamp" in sides and "compile" in sides:
        ratio = sides["compile"]["milliseconds"] / sides["kstamp"]["milliseconds"]
        print(f"{network}: torch.compile / kstamp is {ratio:.3f}")
    for first, second in itertools.combinations(sides, 2):
        gap = largest_gap(sides[first]["losses"], sides[second]["losses"])
        print(f"{network}: the losses of {first} and {second} differ by at most {gap:.2%}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks",
        nargs="*",
        default=["resnet50", "mobilenet_v2"],
        metavar="NETWORK",
        help="an image classifier of bench/networks.py (default: resnet50 mobilenet_v2)",
    )
    parser.add_argument("--batch", type=int, default=128, metavar="N", help="(default: 128)")
    parser.add_argument("--steps", type=int, default=100, metavar="N", help="(default: 100)")
    parser.add_argument(
        "--timeout", type=float, default=600, metavar="SECONDS", help="for all to compile (default: 600)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, again after each side")
    parser.add_argument(
        "--profile",
        action="store_true",
        help=f"save the time of the {PROFILED_KERNELS} costliest kernels too",
    )
    arguments = parser.parse_args()
    for name in set(arguments.networks) - ALL_NETWORKS.keys():
        parser.error(f"there is no network {name}")
    if arguments.steps < 2 or arguments.batch < 2:
        parser.error("--steps and --batch must be at least 2")
    if arguments.profile and not arguments.json:
        parser.error("--profile needs --json")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    jobs = [Job(network, side) for network in arguments.networks for side in SIDES]
    report: Figures = {"kstamp": kstamp.__version__, "batch": arguments.batch, "results": []}
    sides = run_sides([partial(prepare, job, arguments) for job in jobs], len(jobs), arguments.timeout)
    for figures, job in zip(sides, jobs, strict=True):
        report["machine"] = figures.pop("machine", report.get("machine"))
        report["results"].append(job._asdict() | figures)
        print(describe(report["results"][-1]), flush=True)
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    print(", ".join(f"{name} {value}" for name, value in (report["machine"] or {}).items()))
    finished = [result for result in report["results"] if "failure" not in result]
    for network in arguments.networks:
        compare(network, {result["side"]: result for result in finished if result["network"] == network})
    return int(len(finished) < len(jobs))


if __name__ == "__main__":
    raise SystemExit(main())
