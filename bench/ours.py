"""kstamp's side of a comparison: through the Python package in this process, or through the command."""

import json
import subprocess
import sys
from collections.abc import Mapping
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
        command = [self._path, "run", "--json", *(["--strategy", strategy] if strategy else []), "--", file]
        finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        try:
            report = json.loads(finished.stdout)
        except ValueError:
            print(f"{file}: kstamp run gave no results (exit code {finished.returncode})", file=sys.stderr)
            return None
        return [row_from_run(result, report["gpu"]) for result in report["rows"]]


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
