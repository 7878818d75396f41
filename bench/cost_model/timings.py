"""The file of one GPU model's timings.

target h100:sm_90a:132sm:228kib
problem {"op": "conv", ...}
columns gemm_tma_wgmma BLOCK_M BLOCK_N ...     names the values in that strategy's later lines
gemm_tma_wgmma 128 64 ... 18.84                a tile of the last problem, and its microseconds
"""

import math
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Timings:
    target: str
    # By problem, then by tile as the probe spells it.
    problems: dict[str, dict[str, float]] = field(default_factory=dict)


def write_timings(path: Path, timings: Timings) -> None:
    """Replaces the file in one step, so that a run which is killed leaves a whole one."""
    lines = [f"target {timings.target}"]
    columns: dict[str, list[str]] = {}
    for problem, times in timings.problems.items():
        lines.append(f"problem {problem}")
        for tile, microseconds in times.items():
            strategy, *pairs = tile.split()
            values = dict(pair.split("=") for pair in pairs)
            if columns.get(strategy) != list(values):
                columns[strategy] = list(values)
                lines.append(" ".join(["columns", strategy, *values]))
            lines.append(" ".join([strategy, *values.values(), f"{microseconds:.4g}"]))
    partial = path.with_suffix(".partial")
    partial.write_text("\n".join(lines) + "\n")
    partial.replace(path)


def read_timings(path: Path) -> Timings:
    first, *lines = path.read_text().splitlines() or [""]
    if not first.startswith("target "):
        raise ValueError(f"{path}:1: a file of timings begins with 'target', and this has {first[:40]!r}")
    timings = Timings(first.removeprefix("target "))
    columns: dict[str, list[str]] = {}
    times = None
    for number, line in enumerate(lines, 2):
        match line.split():
            case []:
                pass
            case ["problem", *_]:
                times = timings.problems.setdefault(line.removeprefix("problem "), {})
            case ["columns", strategy, *names]:
                columns[strategy] = names
            case [strategy, *values, time] if (
                times is not None
                and strategy in columns
                and len(values) == len(columns[strategy])
                and all(value.isdigit() for value in values)
                and _is_time(time)
            ):
                pairs = map("=".join, zip(columns[strategy], values, strict=True))
                times[" ".join([strategy, *pairs])] = float(time)
            case _:
                raise ValueError(
                    f"{path}:{number}: {line[:80]!r} is no tile with a positive time, under a 'problem' line "
                    "and its strategy's 'columns' line"
                )
    return timings


def _is_time(word: str) -> bool:
    try:
        return 0 < float(word) < math.inf
    except ValueError:
        return False
