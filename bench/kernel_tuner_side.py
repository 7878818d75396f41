"""Tunes one row of bench/race with Kernel Tuner, and prints each trial's time of day and values."""

import json
import random
import sys
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import kernel_tuner
import numpy


def evaluate(code: str, names: Mapping[str, int]) -> int:
    """The rows keep to expressions that mean the same in C and in Python."""
    return int(eval(code, {"__builtins__": {}}, dict(names)))


def argument_of(given: str | Mapping[str, Any], sizes: Mapping[str, int]) -> object:
    if isinstance(given, str):
        return numpy.int32(evaluate(given, sizes))
    shape = [evaluate(extent, sizes) for extent in given["shape"]]
    return numpy.random.uniform(-1, 1, shape).astype(numpy.float32)


def tune(row: Mapping[str, Any], strategy: str, seconds: float, **more: object) -> list[Any]:
    """It checks no output, which only saves it time."""
    sizes = row["sizes"]
    results, _ = kernel_tuner.tune_kernel(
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
        strategy_options={"time_limit": seconds, "max_fevals": 10_000},
        quiet=True,
        **more,
    )
    return [
        (
            datetime.fromisoformat(result["timestamp"]).timestamp(),
            {name: int(result[name]) for name in row["defines"]},
        )
        for result in results
        if "timestamp" in result
    ]


def main() -> None:
    request = json.loads(sys.argv[1])
    random.seed(request["seed"])
    numpy.random.seed(request["seed"])
    print(json.dumps(tune(request["row"], request["strategy"], request["seconds"])))


if __name__ == "__main__":
    main()
