#!/usr/bin/env python3
"""Times the way from an ONNX file to a prepared plan, from an empty cache and from a warm one."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import kstamp
from networks import ALL_NETWORKS


def start(path: Path, batch: int, cache: Path) -> str:
    """In a new process, whose CUDA context is made before the clock starts."""
    torch.zeros(1, device="cuda")
    marks = [time.perf_counter()]
    network = kstamp.Network.from_onnx(path, sizes={"batch": batch})
    marks.append(time.perf_counter())
    runtime = kstamp.Runtime(cache_dir=cache)
    plan = runtime.select(network, dtype="f16", channels_last=True)
    marks.append(time.perf_counter())
    plan.prepare(torch.empty(plan.prepared_size, dtype=torch.uint8, device="cuda"))
    marks.append(time.perf_counter())
    read, select, prepare = (end - begin for begin, end in zip(marks, marks[1:], strict=False))
    return (
        f"{marks[-1] - marks[0]:.3f} s (read {read:.3f}, select {select:.3f}, prepare {prepare:.3f}), "
        f"{runtime.counters().compiled} kernels compiled, "
        f"arena {plan.arena_bytes / plan.live_bytes:.2f} times the largest live set"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="resnet50", choices=ALL_NETWORKS, metavar="NETWORK")
    network = ALL_NETWORKS[parser.parse_args().network]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        network.export(network.make().eval(), path, dynamo=False)
        for state in ("cold", "warm"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                print(
                    state, pool.submit(start, path, network.batch, Path(folder, "cache")).result(), flush=True
                )


if __name__ == "__main__":
    main()
