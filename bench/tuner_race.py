#!/usr/bin/env python3
"""Races `kstamp tune` against Kernel Tuner's strategies, on the templates in bench/race.

Both start from cold caches, and every configuration is judged by its time in one exhaustive sweep.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuning_quality import MOST_GAP, ROOT, Row, Tuner

STRATEGIES = ["genetic_algorithm", "pso", "dual_annealing", "greedy_ils", "bayes_opt", "random_sample"]
MOST_TIME_RATIO = 0.5

Config = frozenset[tuple[str, int]]


def config_of(tile: Mapping[str, int]) -> Config:
    return frozenset((name.removeprefix("-D"), value) for name, value in tile.items())


def gaps_of(exhaustive: Row) -> dict[Config, float]:
    """Each right configuration's time, over the best one's."""
    times = {config_of(t["tile"]): t["microseconds"] for t in exhaustive["trials"] if t["microseconds"]}
    best = exhaustive["microseconds"]
    return {config: microseconds / best for config, microseconds in times.items()}


def shuffled(row: Row, seed: int) -> Row:
    """kstamp's search has no seed, but it starts from the first values."""
    generator = random.Random(seed)
    defines = {name: generator.sample(values, len(values)) for name, values in row["defines"].items()}
    return {**row, "defines": defines}


def seconds_to_reach(trials: Iterable[tuple[float, Config]], gaps: Mapping[Config, float]) -> float:
    """When a tuner first tried a configuration near the best. It need not know that it has."""
    return min((at for at, config in trials if gaps.get(config, math.inf) <= MOST_GAP), default=math.inf)


@dataclass
class Race:
    kstamp: str
    out: Path
    seeds: int
    seconds: float | None
    """After which a peer gives up."""

    def tune(self, row: Row, label: str, *options: str) -> tuple[Row, float]:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / f"{row['entry']}.json"
            file.write_text(json.dumps(row))
            [result], seconds = Tuner(self.kstamp, f"{folder}/cache", self.out).run(file, label, *options)
        if result["error"]:
            sys.exit(f"{row['entry']}: {result['error']}")
        return result, seconds

    def search(self, row: Row, label: str, gaps: Mapping[Config, float]) -> tuple[float, float, float]:
        """The seconds to come near the best and to end, and the winner's time over the best."""
        start = time.time()
        result, seconds = self.tune(row, label)
        trials = [(trial["ended_at"] - start, config_of(trial["tile"])) for trial in result["trials"]]
        return seconds_to_reach(trials, gaps), seconds, gaps.get(config_of(result["tile"]), math.inf)

    def peer(
        self, row: Row, strategy: str, seed: int, limit: float, near: Sequence[Config]
    ) -> list[tuple[float, Config]]:
        """In a process of its own, with no compile cache of CuPy's or the driver's."""
        script = Path(__file__).with_name("kernel_tuner_side.py")
        request = {"row": row, "strategy": strategy, "seed": seed, "near": list(map(dict, near))}
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"CUPY_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
            start = time.time()
            command = [sys.executable, str(script), json.dumps(request)]
            try:
                printed = subprocess.check_output(command, env=environment, timeout=limit)
            except subprocess.TimeoutExpired as late:
                printed = late.output or b""
        trials = [json.loads(line) for line in printed.splitlines() if line.startswith(b"[")]
        return [(at - start, config_of(config)) for at, config in trials]

    def run(self, row: Row, strategies: Sequence[str]) -> bool:
        exhaustive, seconds = self.tune(row, "exhaustive", "--exhaustive")
        gaps = gaps_of(exhaustive)
        near = [config for config, gap in gaps.items() if gap <= MOST_GAP]
        rate = len(exhaustive["trials"]) / seconds
        print(f"{row['entry']}: {len(gaps)} right trials at {rate:.1f} a second; {len(near)} near the best")

        searches = [self.search(shuffled(row, seed), f"seed{seed}", gaps) for seed in range(self.seeds)]
        ours, whole, gap = map(statistics.median, zip(*searches, strict=True))
        print(
            f"  kstamp: {ours:.1f} s to come near; it ends after {whole:.1f} s, at {gap:.3f} times the best"
        )

        limit = self.seconds or 1.25 * min(ours, whole) / MOST_TIME_RATIO
        has_won: bool = gap <= MOST_GAP
        for strategy in strategies:
            runs = [self.peer(row, strategy, seed, limit, near) for seed in range(self.seeds)]
            theirs = statistics.median(seconds_to_reach(trials, gaps) for trials in runs)
            has_won = has_won and ours <= MOST_TIME_RATIO * min(theirs, limit)
            verdict = f"{theirs:.1f} s to come near" if theirs < math.inf else f"not near in {limit:.1f} s"
            print(f"  {strategy}: {verdict}, with {statistics.median(map(len, runs)):.0f} trials", flush=True)
        return has_won


def read_rows() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads((ROOT / "bench/race/rows.json").read_text())
    return [row | {"template": str(ROOT / "bench/race" / row["template"])} for row in rows]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kstamp", default=str(ROOT / "build/cli/kstamp"))
    parser.add_argument("--out", type=Path, required=True, help="a folder for kstamp's results and reports")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, help="of each peer (default: until it has clearly lost)")
    parser.add_argument("--strategies", nargs="*", default=STRATEGIES, help="of Kernel Tuner")
    arguments = parser.parse_args(argv)
    arguments.out.mkdir(parents=True, exist_ok=True)
    race = Race(arguments.kstamp, arguments.out, arguments.seeds, arguments.seconds)
    results = [race.run(row, arguments.strategies) for row in read_rows()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
