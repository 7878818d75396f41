"""A process that runs the library's cost model, compiler and stopwatch. probe.hpp lists its requests."""

import contextlib
import subprocess
import threading
from collections.abc import Sequence

import numpy as np


class ProbeError(Exception):
    pass


class Probe:
    def __init__(self, command: Sequence[str], env: dict[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._questions, self._answers = self._process.stdin, self._process.stdout

    def __enter__(self) -> "Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with contextlib.suppress(BrokenPipeError):
            self._questions.close()

    def ask(self, *fields: str, seconds: float = 120) -> list[str]:
        """The answer's fields. The process is killed if it takes over `seconds`."""
        watchdog = threading.Timer(seconds, self._process.kill)
        watchdog.start()
        try:
            print(*fields, sep="\t", file=self._questions, flush=True)
            answer = self._answers.readline()
        except BrokenPipeError:
            answer = ""
        finally:
            watchdog.cancel()
        if not answer.endswith("\n"):
            raise ProbeError(f"the probe ended, or gave no answer to '{fields[0]}' in {seconds:.0f} s")
        status, *rest = answer[:-1].split("\t")
        if status != "ok":
            raise ProbeError(" ".join(rest))
        return rest

    def estimate(self, constants: np.ndarray) -> np.ndarray:
        """The model's microseconds for each kept tile."""
        return np.array(self.ask("estimate", *map(repr, constants.tolist())), dtype=float)
