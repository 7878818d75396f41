#!/usr/bin/env python3
"""Runs workload files on kstamp and on PyTorch, on the same GPU, and prints peer time / our time."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ours import Command, Package, TuningCommand
from results import Row, format_heading, format_row, format_summary, summarise

FORMAT_VERSION = 1
BUILT_KSTAMP = Path(__file__).resolve().parent.parent / "build" / "cli" / "kstamp"


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", metavar="FILE", help="workload files")
    parser.add_argument("--kstamp", metavar="PATH", help="run this command in place of the Python package")
    parser.add_argument("--strategy", metavar="NAME", help="force this kernel family on every row")
    parser.add_argument(
        "--tune", action="store_true", help="time each row untuned, then tune it and time it again"
    )
    parser.add_argument("--budget", metavar="TIME", help="with --tune, the time to tune each file for: 60s")
    parser.add_argument("--no-eager", action="store_true", help="skip eager PyTorch with the epilogue")
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        metavar="N",
        help="processes that find the peers' engines at once (default: 1)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure, again after each row")
    arguments = parser.parse_args(argv)
    arguments.ours = None
    if arguments.budget and not arguments.tune:
        parser.error("--budget needs --tune")
    if not arguments.kstamp and not arguments.tune and arguments.jobs <= 1:
        with suppress(ImportError):
            arguments.ours = Package()
    if arguments.ours is None:
        wanted = arguments.kstamp or (str(BUILT_KSTAMP) if BUILT_KSTAMP.exists() else "kstamp")
        if (path := shutil.which(wanted)) is None:
            parser.error(
                f"cannot run {wanted}. Install the package with pip, or name the command with --kstamp."
            )
        arguments.ours = TuningCommand(path, arguments.budget) if arguments.tune else Command(path)
    for file in arguments.files:
        if not Path(file).is_file():
            parser.error(f"{file} is not a file")
    return arguments


def compare_rows(rows: Sequence[Row], time_row: Callable[[Row], None], save: Callable[[], None]) -> None:
    """Times each row's peer, and prints as it goes."""
    name_width = max((len(row.name) for row in rows), default=0) + 1
    name_width = max(name_width, 12)
    print(format_heading(name_width), flush=True)
    for row in rows:
        time_row(row)
        print(format_row(row, name_width), flush=True)
        save()
    print(format_summary(summarise(rows)), flush=True)


def time_peer(row: Row, with_eager: bool) -> None:
    """Only of a row that kstamp got right, and only once."""
    import timing  # noqa: PLC0415

    if row.error is not None or row.peer_us is not None:
        return
    try:
        cases = timing.make_cases(row.problem)
        row.peer_is_profiled = cases[0].may_wait and timing.waits_for_gpu(cases[0].peer)
        time_calls = timing.time_kernels if row.peer_is_profiled else timing.time_calls
        row.peer_us = time_calls([case.peer for case in cases])
        if compiled_calls := [case.compiled for case in cases if case.compiled]:
            row.eager_us = row.peer_us
            row.peer_us = min(row.peer_us, timing.time_calls(compiled_calls))
        eager_calls = [case.eager for case in cases if case.eager]
        if eager_calls and with_eager:
            row.eager_us = timing.time_calls(eager_calls)
    except Exception as error:  # Whatever PyTorch raises costs this row alone.
        row.error = f"peer: {type(error).__name__}: {error}"


def report_of(machine: Mapping[str, str | None], files: Mapping[str, Sequence[Row]]) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "machine": machine,
        "files": [
            {
                "file": file,
                "summary": asdict(summarise(rows)),
                "rows": [asdict(row) | {"ratio": row.ratio} for row in rows],
            }
            for file, rows in files.items()
        ],
    }


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    # The usual check for a GPU would start CUDA, after which no fork can use it.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    try:
        import timing  # noqa: PLC0415 - PyTorch takes seconds to load, and --help does not need it
    except ImportError as error:
        sys.exit(f"{error}. The peers need PyTorch: pip install torch torchvision")

    time_row = partial(time_peer, with_eager=not arguments.no_eager)
    timed: dict[str, list[Row] | None] = {}
    if arguments.jobs > 1:
        from peer_pool import time_peers  # noqa: PLC0415

        # This process must not touch the GPU before it forks.
        timed = {file: arguments.ours.run(file, arguments.strategy) for file in arguments.files}
        machine = time_peers([row for rows in timed.values() for row in rows or []], time_row, arguments.jobs)
    else:
        machine = timing.describe_machine()
    machine["kstamp"] = arguments.ours.version
    print(", ".join(f"{name} {value}" for name, value in machine.items()), flush=True)
    files: dict[str, Sequence[Row]] = {}

    def save() -> None:
        if arguments.json:
            # Renamed into place, so that a run that is cut short leaves a whole file.
            draft = arguments.json.with_name(arguments.json.name + ".partial")
            draft.write_text(json.dumps(report_of(machine, files), indent=1) + "\n")
            draft.replace(arguments.json)

    save()
    failed = False
    for file in arguments.files:
        print(f"\n{file}", flush=True)
        with suppress(RuntimeError):  # After a fault in a peer, kstamp's own times are still worth having.
            timing.release_memory()
        rows = timed[file] if timed else arguments.ours.run(file, arguments.strategy)
        if rows is not None:
            files[file] = rows
            save()
            compare_rows(rows, time_row, save)
        failed = failed or rows is None or any(row.error for row in rows)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
