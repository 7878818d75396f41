"""Tunes one row of bench/race with Kernel Tuner, and prints each trial's time of day and values."""

import json
import random
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

# It would import PyTorch where that is installed, which takes seconds that are not its own.
sys.modules["torch"] = None  # type: ignore[assignment]

import kernel_tuner  # noqa: E402

del sys.modules["torch"]


def evaluate(code: str, names: Mapping[str, int]) -> int:
    """The rows keep to expressions that mean the same in C and in Python."""
    return int(eval(code, {"__builtins__": {}}, dict(names)))


def argument_of(given: str | Mapping[str, Any], sizes: Mapping[str, int]) -> object:
    if isinstance(given, str):
        return numpy.int32(evaluate(given, sizes))
    shape = [evaluate(extent, sizes) for extent in given["shape"]]
    return numpy.random.uniform(-1, 1, shape).astype(numpy.float32)


def tune(row: Mapping[str, Any], strategy: str, near: Sequence[Mapping[str, int]]) -> None:
    """Until it has tried one of `near`. It checks no output, which only saves it time."""

    def note(trial: Mapping[str, Any]) -> int:
        values = {name: int(trial[name]) for name in row["defines"]}
        print(json.dumps([time.time(), values]), flush=True)
        if values in near:
            raise SystemExit(0)
        return 0

    sizes = row["sizes"]
    kernel_tuner.tune_kernel(
        row["entry"],
        Path(row["template"]).read_text(),
        (sizes["n"], sizes["m"]),
        [argument_of(given, sizes) for given in row["arguments"]],
        {name: sorted(values) for name, values in row["defines"].items()},
        grid_div_x=["block_size_x", "tile_x"],
        grid_div_y=["block_size_y", "tile_y"],
        restrictions=row["constraints"],
        smem_args={"size": lambda values: evaluate(row["shared_bytes"], values)},
        lang="CUPY",
        compiler_options=["--std=c++17"],
        strategy=strategy,
        strategy_options={"max_fevals": 10_000},
        metrics={"noted": note},
        quiet=True,
    )


def main() -> None:
    request = json.loads(sys.argv[1])
    random.seed(request["seed"])
    numpy.random.seed(request["seed"])
    tune(request["row"], request["strategy"], request["near"])


if __name__ == "__main__":
    main()
