#!/usr/bin/env python3
"""Times whole networks through kstamp and through torch.compile, in f16 and channels-last.

Each side of each network compiles in a process of its own, from empty caches. Once a group of them is ready,
they are timed one after another. Use --jobs 1 to compare the times of their first calls.
"""

import argparse
import json
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

# The usual check for a GPU would start CUDA, after which no fork can use it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import torch
from torch._inductor.async_compile import AsyncCompile

import kstamp
from model_sides import OURS, SIDES, Side
from networks import ALL_NETWORKS, NETWORKS, OTHER_NETWORKS, UNSEEN_NETWORKS
from side_processes import Figures, run_sides

FORMAT_VERSION = 2
SETS = {"main": NETWORKS, "others": OTHER_NETWORKS, "unseen": UNSEEN_NETWORKS}


class Job(NamedTuple):
    network: str
    batch: int
    side: str


def prepare(job: Job, arguments: argparse.Namespace) -> Callable[[], Figures]:
    if arguments.jobs > 1:
        torch.set_num_threads(1)
        torch._inductor.config.compile_threads = 8 if job.side == "max-autotune" else 1
    if job.side == "max-autotune":
        AsyncCompile.wait_pool_ready()  # Until then Inductor compiles its candidates in threads, in turn.
    torch.set_grad_enabled(False)
    side = Side(ALL_NETWORKS[job.network], job.batch, job.side)
    side.compile()

    def measure() -> Figures:
        side.measure(arguments.launches)
        return side.figures

    return measure


def run_group(jobs: Sequence[Job], arguments: argparse.Namespace) -> Iterator[Figures]:
    sides = run_sides([partial(prepare, job, arguments) for job in jobs], arguments.jobs, arguments.timeout)
    return (job._asdict() | figures for figures, job in zip(sides, jobs, strict=True))


def describe(result: dict[str, Any]) -> str:
    heading = f"{result['network']:<22}{result['batch']:>3}  {result['side']:<16}"
    if "failure" in result:
        return f"{heading}{result['failure']}"
    in_graph = f"{result['microseconds']:9.1f}" if "microseconds" in result else " " * 9
    return (
        f"{heading}{in_graph} us, plain {result['plain_microseconds']:9.1f} us, "
        f"{result['peak_bytes'] / 2**20:6.0f} MiB, off f32 by {result['error']:.1e}, "
        f"first call {result['first_call_seconds']:5.1f} s"
    )


def print_means(results: Sequence[dict[str, Any]]) -> None:
    times = {
        Job(r["network"], r["batch"], r["side"]): r["microseconds"] for r in results if "microseconds" in r
    }
    for set_name, networks in SETS.items():
        for side, is_single in ((side, is_single) for side in OURS for is_single in (False, True)):
            ratios = [
                times[peer] / ours
                for job, ours in times.items()
                if (job.side, job.batch == 1) == (side, is_single) and job.network in networks
                if (peer := job._replace(side="compile")) in times
            ]
            if ratios:
                print(
                    f"{set_name}, {'batch 1' if is_single else 'large batches'}: torch.compile / {side} is "
                    f"{statistics.geometric_mean(ratios):.2f} over {len(ratios)} networks, "
                    f"at least {min(ratios):.2f}"
                )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs",
        nargs="*",
        default=["main"],
        metavar="NETWORK[:BATCHES[:SIDES]]",
        help=f"a network of bench/networks.py, or one of the sets {', '.join(SETS)}; batches such as "
        f"large,1 (the default); and sides among {', '.join(SIDES)} (default: kstamp,compile)",
    )
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), metavar="N", help="sides that compile at once"
    )
    parser.add_argument(
        "--group", type=int, default=32, metavar="N", help="sides on the GPU at once (default: 32)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="for a group to compile (default: 1800)",
    )
    parser.add_argument(
        "--launches", action="store_true", help="save the time of each launch of the onnx side"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, again after each side")
    arguments = parser.parse_args()
    arguments.all = []
    for run in arguments.runs:
        name, batches, sides = f"{run}::".split(":")[:3]
        if name not in SETS and name not in ALL_NETWORKS:
            parser.error(f"there is no network {name}")
        for side in (sides or "kstamp,compile").split(","):
            for batch in (batches or "large,1").split(","):
                if side not in SIDES or not (batch == "large" or batch.isdecimal()):
                    parser.error(
                        f"{run} names an unknown side, or a batch that is neither a number nor large"
                    )
                for network in SETS.get(name, [name]):
                    size = ALL_NETWORKS[network].batch if batch == "large" else int(batch)
                    arguments.all.append(Job(network, size, side))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    report: dict[str, Any] = {"version": FORMAT_VERSION, "kstamp": kstamp.__version__, "results": []}
    for start in range(0, len(arguments.all), arguments.group):
        for result in run_group(arguments.all[start : start + arguments.group], arguments):
            report["machine"] = result.pop("machine", report.get("machine"))
            report["results"].append(result)
            print(describe(result), flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    print(", ".join(f"{name} {value}" for name, value in (report["machine"] or {}).items()))
    print_means(report["results"])
    return int(any("failure" in result for result in report["results"]))


if __name__ == "__main__":
    raise SystemExit(main())
