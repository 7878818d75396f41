"""The figures of a comparison, and how they are printed. Nothing here needs PyTorch or a GPU."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Problem = Mapping[str, Any]
"""A workload row in the one spelling that `kstamp run --json` gives it."""

WORKING_SET_BYTES = 256 << 20
TERABYTES_PER_SECOND = {"H100": 3.0, "H200": 4.3}
TERAFLOPS = {"f16": 800.0, "bf16": 800.0, "tf32": 400.0, "f32": 60.0, "f64": 60.0}


@dataclass
class Row:
    """One problem's times, in microseconds. A time that was not measured is None."""

    name: str
    problem: Problem
    strategy: str | None = None
    tile: Mapping[str, int] | None = None
    worst_error: float | None = None
    ours_us: float | None = None
    untuned_us: float | None = None
    """Only where `ours_us` was tuned for the comparison."""
    peer_us: float | None = None
    eager_us: float | None = None
    floor_us: float | None = None
    error: str | None = None
    peer_is_profiled: bool = False
    """Whether `peer_us` is the sum of its kernels' times, since a graph cannot hold the call."""

    @property
    def ratio(self) -> float | None:
        """Above 1, kstamp is faster."""
        return self.peer_us / self.ours_us if self.peer_us and self.ours_us else None


@dataclass
class Summary:
    """A file's ratios. The means leave out rows that lack a time, so each comes with its count."""

    rows: int
    compared: int
    geomean: float | None
    untuned_geomean: float | None
    worst_name: str | None
    worst_ratio: float | None


def calls_per_graph(bytes_per_call: int) -> int:
    """Enough calls on separate tensors that the L2 cache cannot hold them."""
    return max(4, min(32, math.ceil(WORKING_SET_BYTES / max(bytes_per_call, 1))))


def floor_us(problem: Problem, operations: float, least_bytes: float, gpu: str) -> float | None:
    """The time that memory or arithmetic alone would take; None on a GPU whose rates are not listed."""
    bandwidth = next((rate for model, rate in TERABYTES_PER_SECOND.items() if model in gpu.upper()), None)
    if bandwidth is None:
        return None
    arithmetic = "tf32" if problem.get("math") == "tf32" else problem["dtype"]
    return max(least_bytes / bandwidth, operations / TERAFLOPS[arithmetic]) / 1e6


def row_from_run(result: Mapping[str, Any], gpu: str) -> Row:
    """Takes one of the rows that `kstamp run --json` prints."""
    row = Row(result["name"], result["problem"], result["strategy"], result["tile"], result["worst_error"])
    if result["passed"]:
        row.ours_us = result["microseconds"]
        row.floor_us = floor_us(row.problem, result["operations"], result["bytes"], gpu)
    else:
        row.error = f"kstamp: {result['error']}"
    return row


def summarise(rows: Sequence[Row]) -> Summary:
    compared = [(ratio, row) for row in rows if (ratio := row.ratio) is not None]
    ratios = [ratio for ratio, _ in compared]
    untuned = [row.peer_us / row.untuned_us for row in rows if row.peer_us and row.untuned_us]
    return Summary(
        rows=len(rows),
        compared=len(ratios),
        geomean=statistics.geometric_mean(ratios) if ratios else None,
        untuned_geomean=statistics.geometric_mean(untuned) if untuned else None,
        worst_name=min(compared, key=lambda pair: pair[0])[1].name if compared else None,
        worst_ratio=min(ratios, default=None),
    )


def _cell(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _line(name: str, name_width: int, cells: Sequence[str], tail: str) -> str:
    return f"{name:<{name_width}}{''.join(f'{cell:>9}' for cell in cells)}  {tail}".rstrip()


def format_heading(name_width: int) -> str:
    return _line(
        "times in us", name_width, ["ours", "untuned", "peer", "ratio", "eager", "floor"], "strategy"
    )


def format_row(row: Row, name_width: int) -> str:
    cells = [_cell(row.ours_us), _cell(row.untuned_us), _cell(row.peer_us), _cell(row.ratio, 2)]
    cells += [_cell(row.eager_us), _cell(row.floor_us)]
    failure = f"  FAILED {row.error.splitlines()[0]}" if row.error else ""
    method = "  (peer: its kernels' times summed)" if row.peer_is_profiled else ""
    return _line(row.name, name_width, cells, (row.strategy or "") + method + failure)


def format_summary(summary: Summary) -> str:
    parts = [f"geometric mean {_cell(summary.geomean, 3)} over {summary.compared} of {summary.rows} rows"]
    if summary.untuned_geomean is not None:
        parts.append(f"untuned {_cell(summary.untuned_geomean, 3)}")
    if summary.worst_name is not None:
        parts.append(f"worst {_cell(summary.worst_ratio, 2)} ({summary.worst_name})")
    return "; ".join(parts)
