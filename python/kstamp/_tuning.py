"""The tuner's options and results. docs/tuning.md says how it searches."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from kstamp import _command
from kstamp._error import Error

Constant = bool | int | float | str
"""A value to stamp. A string is a type's name."""


class TuneOptions(TypedDict, total=False):
    """As in C++."""

    budget_seconds: float | None
    exhaustive: bool
    top: int
    strategy: str
    sweep: Mapping[str, Sequence[int]]
    output: str | os.PathLike[str]
    timeout_seconds: float
    threads: int
    gpus: Sequence[int]


@dataclass(frozen=True)
class Trial:
    """What became of one candidate."""

    strategy: str
    tile: dict[str, Constant]
    outcome: str
    microseconds: float
    message: str
    order: int = 0


@dataclass(frozen=True)
class TuneResult:
    candidates: int
    trials: tuple[Trial, ...]
    """The first is what is chosen with no records."""
    best: Trial | None
    """The winner, which is recorded."""
    complete: bool
    """False where the budget cut the search short."""
    error: Error | None
    """Why the problem has no candidate, or no right one."""


def spell_options(options: TuneOptions) -> dict[str, Any]:
    if unknown := options.keys() - TuneOptions.__annotations__.keys():
        raise TypeError(
            f"{min(unknown)} is no option of tune. They are {', '.join(TuneOptions.__annotations__)}."
        )
    # The worker loads what this process compiles, so it must have the same NVRTC.
    settings = [f"{name}={value}" for name, value in _command.environment().items()]
    worker = os.environ.get("KSTAMP_COMMAND") or _command.PROGRAM
    return {
        **options,
        "sweep": {name: list(values) for name, values in options.get("sweep", {}).items()},
        "output": os.fspath(options.get("output", "")),
        "command": ["env", *settings, worker],
    }


def read_result(fields: dict[str, Any]) -> TuneResult:
    trials = tuple(Trial(**trial) for trial in fields["trials"])
    best = None if fields["best"] is None else trials[fields["best"]]
    return TuneResult(fields["candidates"], trials, best, fields["complete"], fields["error"])
