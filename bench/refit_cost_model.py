#!/usr/bin/env python3
"""Refits the Hopper cost model to stored timings, and with --measure first times tiles on GPU 0.

docs/cost_model.md describes the method. It needs NumPy, and the build's bench/cost_model_probe.
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from cost_model.constants import HEADER, ROOT, read_prior, read_table, write_table
from cost_model.fit import Data, fit, pick_excess
from cost_model.measure import measure
from cost_model.probe import ProbeError
from cost_model.sample import default_sources, interleave, read_rows
from cost_model.timings import read_timings

FOLDS = 5


def report(data: Data, table: np.ndarray, prior: np.ndarray, fitted: np.ndarray, spread: float) -> None:
    """Prints how far each set of constants picks from the best timed tile, on each GPU."""
    results = defaultdict(list)
    for fold in range(FOLDS):
        others = [p for p in data.problems if p.fold(FOLDS) != fold]
        tables = {"prior": prior, "present": table, "refit, held out": fit(data, others, prior, spread)}
        tables["refit, on all"] = fitted
        estimates = [data.estimate(constants) for constants in tables.values()]
        for problem in (p for p in data.problems if p.fold(FOLDS) == fold):
            timed = data.picks_are_timed(problem, list(tables.values()))
            for label, logs, is_timed in zip(tables, estimates, timed, strict=True):
                error = np.abs(logs[problem.span] - problem.log_times).mean()
                results[problem.gpu, label].append((pick_excess(problem, logs), error, is_timed))
    print("The pick's time over the best timed tile's:")
    print("gpu        constants        problems    mean    90th   worst  untimed picks  error of estimates")
    for (gpu, label), rows in sorted(results.items(), key=lambda item: item[0][0]):
        excess, errors, timed = np.array(rows).T
        mean, high, worst = np.expm1([excess.mean(), np.quantile(excess, 0.9), excess.max()])
        print(
            f"{gpu:<11}{label:<17}{len(rows):>8}{mean:>8.2%}{high:>8.1%}{worst:>8.1%}"
            f"{len(rows) - timed.sum():>15.0f}{np.expm1(errors.mean()):>20.1%}"
        )


def refit(options: argparse.Namespace) -> None:
    by_gpu = {path.stem: read_timings(path) for path in sorted(options.timings.glob("*.txt"))}
    table, prior = read_table(), read_prior()
    present = np.array(list(table.values()))
    with Data(options.probe, by_gpu, prior) as data:
        if not data.problems:
            raise ValueError(f"{options.timings} has no usable timings. Make some with --measure SECONDS.")
        if data.dropped:
            print(f"{data.dropped} timings are left out: of held_out.jsonl, or of tiles that are gone.")
        fitted = fit(data, data.problems, prior, options.spread)
        for (name, old), new in zip(table.items(), fitted, strict=True):
            if abs(new / old - 1) > 0.05:
                print(f"{name:<40}{old:>10g} -> {new:g}")
        report(data, present, prior, fitted, options.spread)
    if options.write:
        write_table(fitted)
    print(f"{'Wrote' if options.write else '--write puts the constants into'} {HEADER.relative_to(ROOT)}.")


def positive(word: str) -> float:
    if not 0 < float(word) < 1e6:
        raise ValueError(word)
    return float(word)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    probe = ROOT / os.environ.get("BUILD_DIR", "build") / "bench/cost_model_probe"
    add("--measure", type=positive, metavar="SECONDS", help="time tiles for so long; replaces the GPU's file")
    add("--no-fit", action="store_true", help="only measure")
    add("--write", action="store_true", help="put the fitted constants into the source")
    add("--timings", type=Path, default=ROOT / "bench/cost_model/timings", help="a folder: one file a GPU")
    add("--spread", type=positive, default=0.35, help="how far a constant may be from the prior (0.35)")
    add("--workload", type=Path, nargs="+", help="measure these files' rows in place of the usual problems")
    add("--tiles", type=int, default=12, help="tiles to time for each problem (12)")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="compiling processes")
    add("--probe", type=Path, default=probe, help="the cost_model_probe program")
    options = parser.parse_args(arguments)
    if options.tiles < 2 or options.jobs < 1:
        parser.error("--tiles must be at least 2, and --jobs at least 1")
    if not options.probe.is_file():
        parser.error(f"{options.probe} is missing. scripts/build makes it.")
    options.probe = options.probe.resolve()
    try:
        if options.measure:
            sources = (
                [read_rows(path) for path in options.workload] if options.workload else default_sources()
            )
            rows = interleave(sources)
            measure(options.probe, rows, options.tiles, options.measure, options.jobs, options.timings)
        if not options.no_fit:
            refit(options)
    except (ProbeError, ValueError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
