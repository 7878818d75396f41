"""Timing tiles on a GPU: a process on each core compiles into one cache, and one more process times."""

import os
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .probe import Probe, ProbeError
from .sample import choose_tiles, held_out_problems
from .timings import Timings, write_timings

# Compiling ends this long before the budget does, so that the last kernels are timed too.
LAST_TIMINGS_SECONDS = 2.5
LONGEST_TIMING_SECONDS = 15
MOST_FAILURES_IN_A_ROW = 5


class Measurement:
    def __init__(self, program: Path, rows: list[str], tiles: int, seconds: float, cache: str) -> None:
        self.program = str(program)
        self.rows = iter(rows)
        self.tiles = tiles
        self.deadline = time.monotonic() + seconds
        self.env = {**os.environ, "KSTAMP_CACHE_DIR": cache, "KSTAMP_NO_COMPILE": "0"}
        self.compiled: queue.Queue[tuple[str, list[str]] | None] = queue.Queue()
        self.skipped: set[str] = set()
        self.lock = threading.Lock()

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def may_compile(self) -> bool:
        return self.seconds_left() > LAST_TIMINGS_SECONDS

    def claim_problems(self, probe: Probe) -> Iterator[str]:
        """Gives the probe, one by one, the problems that no other has taken."""
        for row in self.rows:
            if not self.may_compile():
                return
            (problem,) = probe.ask("problem", row)
            with self.lock:
                is_new = problem not in self.skipped
                self.skipped.add(problem)
            if is_new:
                yield problem

    def compile(self) -> None:
        """Runs on a thread for each core, and queues None at its end."""
        try:
            # At a low priority, so that the timing process never waits for a core.
            with Probe(["nice", self.program, "--compile"], self.env) as probe:
                for problem in self.claim_problems(probe):
                    ready = []
                    try:
                        for tile in choose_tiles(probe, self.tiles):
                            if self.may_compile():
                                probe.ask("compile", tile, seconds=max(self.seconds_left(), 0.1))
                                ready.append(tile)
                    except ProbeError as error:
                        warn(f"cannot compile for {problem}: {error}")
                    if len(ready) > 1:
                        self.compiled.put((problem, ready))
        except (ProbeError, OSError) as error:
            warn(f"a compiling process stopped: {error}")
        finally:
            self.compiled.put(None)

    def time_all(self, path: Path, timings: Timings, compilers: int) -> None:
        probe = Probe([self.program, "--time"], self.env)
        failures = 0
        try:
            while compilers > 0 and self.seconds_left() > 0 and failures < MOST_FAILURES_IN_A_ROW:
                if (item := self.compiled.get()) is None:
                    compilers -= 1
                    continue
                problem, tiles = item
                times = {}
                try:
                    probe.ask("problem", problem)
                    for tile in tiles:
                        times[tile] = float(probe.ask("time", tile, seconds=LONGEST_TIMING_SECONDS)[0])
                    failures = 0
                except ProbeError as error:
                    # A kernel's fault spoils the whole process.
                    warn(f"cannot time {tiles[len(times)]} for {problem}: {error}")
                    failures += 1
                    probe.close()
                    probe = Probe([self.program, "--time"], self.env)
                if len(times) > 1:
                    timings.problems[problem] = times
                    write_timings(path, timings)
        finally:
            probe.close()


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def measure(program: Path, rows: list[str], tiles: int, seconds: float, jobs: int, folder: Path) -> Path:
    """Times the first rows on GPU 0, and returns the file in `folder` that it wrote."""
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(jobs) as pool:
        run = Measurement(program, rows, tiles, seconds, cache)
        with Probe([run.program, "--compile"], run.env) as probe:
            model, target = probe.ask("target")
            run.skipped = held_out_problems(probe)
        if ":sm_90a:" not in target:
            raise ValueError(f"the model is for Hopper GPUs, but GPU 0 is {target}")
        folder.mkdir(parents=True, exist_ok=True)
        path, timings = folder / f"{model}.txt", Timings(target)
        compilers = [pool.submit(run.compile) for _ in range(jobs)]
        try:
            run.time_all(path, timings, jobs)
        finally:
            run.deadline = 0
        for compiler in compilers:
            compiler.result()
    if not timings.problems:
        raise ValueError(
            f"no problem was timed in {seconds:g} s. Mend what the warnings say, or allow longer."
        )
    count = sum(map(len, timings.problems.values()))
    print(f"{path}: {count} tiles of {len(timings.problems)} problems", flush=True)
    return path
