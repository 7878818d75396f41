"""Times the peers of many rows in several processes, since cuDNN builds a row's engines on one core."""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import timing
from results import Row
from side_processes import Figures, run_sides

FINDING_SECONDS = 3600


def prepare(rows: Sequence[Row], time_peer: Callable[[Row], None]) -> Callable[[], Figures]:
    for row in rows:
        with suppress(Exception):  # It fails again when it is timed.
            timing.find_engines(row.problem)
            timing.release_memory()

    def measure() -> Figures:
        gc.freeze()  # PyTorch collects before each capture.
        for row in rows:
            time_peer(row)
        with suppress(RuntimeError):
            timing.release_memory()
        return {"rows": rows}

    return measure


def time_peers(rows: Sequence[Row], time_peer: Callable[[Row], None], jobs: int) -> dict[str, str | None]:
    """All processes find engines at once, and then time their rows in turn. It describes the machine."""
    shares = [rows[first::jobs] for first in range(min(jobs, len(rows)))]
    sides = run_sides([partial(prepare, share, time_peer) for share in shares], jobs, FINDING_SECONDS)
    machine: dict[str, str | None] = {}
    for figures, share in zip(sides, shares, strict=True):
        machine |= figures.get("machine", {})
        for place, row in enumerate(share):
            if "failure" in figures:
                row.error = f"peer: {figures['failure']}"
            else:
                vars(row).update(vars(figures["rows"][place]))
    return machine
