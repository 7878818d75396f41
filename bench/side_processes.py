"""Runs each side of a comparison in a process of its own: they compile together, and are timed in turn.

cuDNN and Inductor therefore time their candidates on a GPU that other sides use. That can change which
ones win: see docs/performance.md.
"""

import atexit
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Semaphore
from typing import Any

import timing

Figures = dict[str, Any]
Prepare = Callable[[], Callable[[], Figures]]
"""Compiles a side, and gives what measures it."""


def work(prepare: Prepare, pipe: Connection, cores: Semaphore) -> None:
    """Sends None once it is ready, waits for its turn, and sends its figures."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for variable in ("KSTAMP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = os.path.join(caches, variable)
        try:
            with cores:
                measure = prepare()
            pipe.send(None)
            pipe.recv()
            pipe.send(measure() | {"machine": timing.describe_machine()})
            pipe.recv()  # Its exit would slow the host while the next side is timed.
        except Exception as error:  # It costs this side alone.
            pipe.send({"failure": f"{type(error).__name__}: {error}"})


def receive(pipe: Connection, seconds: float | None = None) -> Figures | None:
    try:
        return pipe.recv() if pipe.poll(seconds) else {"failure": "it did not compile within --timeout"}
    except EOFError:
        return {"failure": "its process died"}


def run_sides(sides: Sequence[Prepare], at_once: int, timeout: float) -> Iterator[Figures]:
    """Each side's figures, or its `failure`. They start from empty caches, and `at_once` of them compile."""
    # This process never touches the GPU, so its children can be forks that have everything loaded.
    context = multiprocessing.get_context("fork")
    cores = context.Semaphore(at_once)
    workers = []
    for prepare in sides:
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(prepare, theirs, cores))
        process.start()
        atexit.register(process.kill)  # Or an error in this process would wait for it.
        theirs.close()
        workers.append((ours, process))
    deadline = time.monotonic() + timeout
    failures = [receive(pipe, max(0, deadline - time.monotonic())) for pipe, _ in workers]
    for (_, process), failure in zip(workers, failures, strict=True):
        if failure:
            process.kill()
            process.join()
    for (pipe, _), failure in zip(workers, failures, strict=True):
        if failure is None:
            pipe.send(None)
        yield failure or receive(pipe) or {}
    for pipe, _ in workers:
        with suppress(BrokenPipeError):  # It has failed.
            pipe.send(None)
    for _, process in workers:
        process.join()
