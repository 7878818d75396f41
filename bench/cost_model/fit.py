"""Fitting the constants to timings. docs/cost_model.md explains the loss."""

import contextlib
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .probe import Probe
from .sample import held_out_problems
from .timings import Timings

# All in units of log time, so 0.02 is about 2%.
PICK_SOFTNESS = 0.02  # Estimates that are this close have similar chances of being picked.
REGRET_UNIT = 0.02  # A pick that is this much slower than the best tile adds 1 to the loss.
TILE_ERROR = 0.05  # The expected error of a tile's estimate, beyond the error that its problem's tiles share.
PROBLEM_ERROR = 0.15  # The expected size of that shared error.
MOST_STEPS = 12


@dataclass
class Problem:
    gpu: str
    json: str
    tiles: list[str]
    span: slice  # Its tiles in `Data.estimate`.
    excess: np.ndarray  # Each tile's log time over the best tile's.
    log_times: np.ndarray

    def fold(self, folds: int) -> int:
        """The same on every GPU, so that a problem which is held out is not seen on another."""
        return zlib.crc32(self.json.encode()) % folds


class Data(contextlib.ExitStack):
    """The timings that today's model covers, with a probe for each GPU."""

    def __init__(self, program: Path, by_gpu: dict[str, Timings], constants: np.ndarray) -> None:
        super().__init__()
        self.problems: list[Problem] = []
        self.dropped = 0
        self._probes: list[Probe] = []
        self._listers: dict[str, Probe] = {}
        for gpu, timings in by_gpu.items():
            probe, lister = (self.enter_context(Probe([str(program), timings.target])) for _ in range(2))
            self._probes.append(probe)
            self._listers[gpu] = lister
            held_out = held_out_problems(probe)
            for row, times in timings.problems.items():
                (problem,) = probe.ask("problem", row)
                self._select(lister, problem, list(times))
                tiles = [t for t, e in zip(times, lister.estimate(constants), strict=True) if np.isfinite(e)]
                if problem in held_out or len(tiles) < 2:
                    tiles = []
                self.dropped += len(times) - len(tiles)
                if tiles:
                    probe.ask("keep", *tiles)
                    start = self.problems[-1].span.stop if self.problems else 0
                    logs = np.log([times[tile] for tile in tiles])
                    span = slice(start, start + len(tiles))
                    self.problems.append(Problem(gpu, problem, tiles, span, logs - np.min(logs), logs))

    @staticmethod
    def _select(probe: Probe, problem: str, tiles: list[str] | None = None) -> list[str]:
        probe.ask("problem", problem)
        tiles = probe.ask("candidates") if tiles is None else tiles
        probe.ask("forget")
        probe.ask("keep", *tiles)
        return tiles

    def estimate(self, constants: np.ndarray) -> np.ndarray:
        """The log of the model's time for every timed tile."""
        logs: np.ndarray = np.log(np.concatenate([probe.estimate(constants) for probe in self._probes]))
        return logs

    def picks_are_timed(self, problem: Problem, tables: list[np.ndarray]) -> list[bool]:
        """For each table of constants, whether its pick among all possible tiles is one that was timed."""
        probe = self._listers[problem.gpu]
        tiles = self._select(probe, problem.json)
        return [
            bool(tiles) and tiles[probe.estimate(table).argmin(axis=0)] in problem.tiles for table in tables
        ]


def problem_loss(problem: Problem, estimates: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The loss, its gradient by the estimates, and a positive semidefinite stand-in for its Hessian."""
    chances = np.exp((estimates.min() - estimates) / PICK_SOFTNESS)
    chances /= chances.sum()
    regrets = problem.excess / REGRET_UNIT
    regret = chances @ regrets
    gradient = chances * (regret - regrets) / PICK_SOFTNESS
    hessian = (np.diag(chances) - np.outer(chances, chances)) / PICK_SOFTNESS**2

    # Fast tiles count most. A problem's tiles err alike, so together they count as three.
    weights = np.exp(-3 * problem.excess)
    weights /= weights.sum()
    to_residuals = np.vstack([(np.eye(len(weights)) - weights) / TILE_ERROR, weights / PROBLEM_ERROR])
    counts = np.append(3 * weights, 1)
    residuals = to_residuals @ (estimates - problem.log_times)
    # Pseudo-Huber: a large error counts by its size and not its square, so a bad timing does little harm.
    softened = np.sqrt(1 + residuals**2)
    gradient += to_residuals.T @ (counts * residuals / softened)
    hessian += to_residuals.T * (counts / softened) @ to_residuals
    return regret + counts @ (softened - 1), gradient, hessian


def fit(data: Data, problems: list[Problem], prior: np.ndarray, spread: float) -> np.ndarray:
    """Gauss-Newton on the logs of the constants over the prior's, whose expected size is `spread`."""

    def loss(logs: np.ndarray) -> float:
        estimates = data.estimate(prior * np.exp(logs))
        penalty = float(logs @ logs) / (2 * spread**2)
        return float(sum(problem_loss(p, estimates[p.span])[0] for p in problems)) + penalty

    nudge = 1e-4
    logs = np.zeros(len(prior))
    least = loss(logs)
    for _ in range(MOST_STEPS):
        estimates = data.estimate(prior * np.exp(logs))
        nudged = [data.estimate(prior * np.exp(logs + step)) for step in nudge * np.eye(len(logs))]
        jacobian = (np.array(nudged) - estimates) / nudge
        gradient, hessian = logs / spread**2, np.eye(len(logs)) / spread**2
        for problem in problems:
            _, slope, curvature = problem_loss(problem, estimates[problem.span])
            rows = jacobian[:, problem.span]
            gradient += rows @ slope
            hessian += rows @ curvature @ rows.T
        step = np.linalg.solve(hessian, -gradient)
        step /= max(1, np.abs(step).max())
        lowest, length = min((loss(logs + length * step), length) for length in (4, 2, 1, 0.5, 0.2, 0.05))
        if lowest > least * (1 - 1e-4):
            break
        logs, least = logs + length * step, lowest
    return np.array([float(f"{value:.3g}") for value in prior * np.exp(logs)])


def pick_excess(problem: Problem, estimates: np.ndarray) -> float:
    """The log time of the timed tile with the lowest estimate, over the best timed tile's."""
    return float(problem.excess[estimates[problem.span].argmin(axis=0)])
