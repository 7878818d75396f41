"""kstamp's side of a comparison: through the Python package in this process, or through the command."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from results import Row, floor_us, row_from_run

if TYPE_CHECKING:
    from kstamp import Runtime


class Command:
    def __init__(self, path: str) -> None:
        self._path = path
        self.version = subprocess.check_output([path, "--version"], text=True).split()[-1]

    def run(self, file: str, strategy: str | None) -> list[Row] | None:
        """None if there are no results; stderr has said why."""
        return self._rows(file, strategy, os.environ)

    def _rows(self, file: str, strategy: str | None, environment: Mapping[str, str]) -> list[Row] | None:
        report = self._report(["run"], file, strategy, environment)
        return None if report is None else [row_from_run(result, report["gpu"]) for result in report["rows"]]

    def _report(
        self, verb: Sequence[str], file: str, strategy: str | None, environment: Mapping[str, str]
    ) -> Mapping[str, Any] | None:
        command = [self._path, *verb, "--json", *(["--strategy", strategy] if strategy else []), "--", file]
        finished = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=False)
        try:
            return dict(json.loads(finished.stdout))
        except ValueError:
            print(
                f"{file}: kstamp {verb[0]} gave no results (exit code {finished.returncode})", file=sys.stderr
            )
            return None


class TuningCommand(Command):
    """Times a file, tunes it, and times it again, in a cache of its own."""

    def __init__(self, path: str, budget: str | None) -> None:
        super().__init__(path)
        self._tune = ["tune", *(["--budget", budget] if budget else [])]

    def run(self, file: str, strategy: str | None) -> list[Row] | None:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"KSTAMP_CACHE_DIR": cache, "KSTAMP_RECORDS": ""}
            untuned = self._rows(file, strategy, environment)
            if untuned is None or self._report(self._tune, file, strategy, environment) is None:
                return None
            rows = self._rows(file, strategy, environment)
        for row, before in zip(rows or [], untuned, strict=False):
            row.untuned_us = before.ours_us
            row.error = row.error or before.error
        return rows


class Package:
    """Does what `kstamp run` does. Making one raises `ImportError` where the package is not installed."""

    def __init__(self) -> None:
        import kstamp  # noqa: PLC0415
        from kstamp import __version__  # noqa: PLC0415 - a checkout named kstamp would import too

        self._kstamp = kstamp
        self.version = __version__

    def run(self, file: str, strategy: str | None) -> list[Row] | None:
        forced = {"strategy": strategy} if strategy else {}
        try:
            problems = [problem | forced for problem in self._kstamp.read_workload(file)]
            runtime = self._kstamp.Runtime()
        except self._kstamp.Error as error:
            print(error, file=sys.stderr)
            return None
        # All compiling ends before any timing starts. A row that fails here fails again by itself.
        with suppress(self._kstamp.Error):
            runtime.plans(problems)
        names = [problem["name"] or f"{Path(file).stem} {n}" for n, problem in enumerate(problems, 1)]
        return [self._try_row(runtime, name, problem) for name, problem in zip(names, problems, strict=True)]

    def _try_row(self, runtime: "Runtime", name: str, problem: Mapping[str, Any]) -> Row:
        row = Row(name, {field: value for field, value in problem.items() if field not in ("name", "count")})
        try:
            plan = runtime.plan(row.problem)
            checked = plan.check()
            row.strategy, row.tile, row.worst_error = plan.strategy, plan.tile, checked.worst_error
            if not checked:
                row.error = f"kstamp: wrong result: {checked.message}"
                return row
            timing = plan.measure()
        except (self._kstamp.Error, MemoryError) as error:
            row.error = f"kstamp: {error}"
            return row
        row.ours_us = timing.microseconds
        row.floor_us = floor_us(row.problem, timing.operations, timing.bytes, runtime.target)
        return row
