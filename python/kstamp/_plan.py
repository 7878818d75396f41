"""A plan: the kernels chosen for one problem, compiled, loaded and ready to launch."""

import json
from dataclasses import dataclass
from typing import Any

from kstamp import _core
from kstamp._dlpack import Tensor, refuse_negated, stream_handle
from kstamp._error import Error


@dataclass(frozen=True)
class Argument:
    """One tensor that a plan takes, at the largest size that the plan runs. Strides count elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    preferred_strides: tuple[int, ...]
    align: int
    is_output: bool
    bytes: int
    is_constant: bool
    """`Plan.prepare` takes it."""


@dataclass(frozen=True)
class PrecisionGuarantee:
    operands: str
    math: str
    accumulator: str
    deterministic: bool
    bit_stable: bool


@dataclass(frozen=True)
class KernelInfo:
    template_name: str
    key: str
    threads: int
    registers: int
    shared_bytes: int
    spill_bytes: int


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    worst_error: float
    """As a share of what the precision guarantee allows."""
    message: str

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Timing:
    """Of one call."""

    microseconds: float
    operations: float
    bytes: float


class Plan:
    """Made by `Runtime.plan`. It owns no device memory, and is safe to run from many threads."""

    def __init__(self, plan: _core.Plan, keeps_alive: tuple[Tensor | None, ...] = ()) -> None:
        self._plan = plan
        self._keeps_alive = keeps_alive
        self.problem: dict[str, Any] = json.loads(plan.row)
        self.sku: str = plan.sku
        self.strategy: str = plan.strategy
        self.tile: dict[str, int] = plan.tile
        self.chosen_by: str = plan.chosen_by
        self.workspace_size: int = plan.workspace_size
        self.prepared_size: int = plan.prepared_size
        self.arguments = tuple(Argument(**fields) for fields in plan.arguments())
        self.precision_guarantee = PrecisionGuarantee(**plan.precision())
        self.kernels = tuple(KernelInfo(**fields) for fields in plan.kernels())
        self._names = dict.fromkeys(argument.name for argument in self.arguments).keys()

    def __repr__(self) -> str:
        return f"<kstamp.Plan {self.sku}>"

    def run(self, *, stream: object = None, workspace: Tensor | None = None, **tensors: Tensor) -> None:
        """Checks the tensors, which are named as in `arguments`, and launches. It neither copies nor waits.

        `workspace` is any contiguous tensor of at least `workspace_size` bytes. With no `stream` it takes
        PyTorch's current one for PyTorch's tensors, and else the GPU's legacy default stream, which is
        also what 0 means. The stream first waits for the work queued on each tensor's current stream.
        """
        if tensors.keys() != self._names:
            raise Error(f"the plan takes {', '.join(self._names)}, but got {', '.join(tensors) or 'nothing'}")
        refuse_negated(tensors.items())
        self._plan.run([tensors[name] for name in self._names], workspace, stream_handle(stream))

    def prepare(self, *, stream: object = None, memory: Tensor | None = None, **constants: Tensor) -> "Plan":
        """Copies constant weights to `memory` in the form that the kernels read, and returns a plan for them.

        `constants` are the arguments that are `is_constant`. `memory` is any contiguous tensor of at least
        `prepared_size` bytes. The new plan runs with those very tensors alone, and keeps them and `memory`
        alive; neither may change. `stream` is as in `run`.
        """
        names = [argument.name for argument in self.arguments if argument.is_constant]
        if constants.keys() != set(names):
            wanted = ", ".join(names) or "no tensors"
            raise Error(f"prepare takes {wanted}, but got {', '.join(constants) or 'nothing'}")
        refuse_negated(constants.items())
        tensors = [constants[name] for name in names]
        return Plan(self._plan.prepare(tensors, memory, stream_handle(stream)), (memory, *tensors))

    def source(self, kernel: int = 0) -> str:
        """The stamped CUDA source of one of `kernels`."""
        return self._plan.source(kernel)

    def ptx(self, kernel: int = 0) -> str:
        """It compiles the kernel again, so it needs NVRTC."""
        return self._plan.ptx(kernel)

    def cubin(self, kernel: int = 0) -> bytes:
        return self._plan.cubin(kernel)

    def check(self, seed: int = 0) -> CheckResult:
        """Runs on random tensors of its own, and compares every element with an f64 reference."""
        return CheckResult(*self._plan.check(seed))

    def measure(self) -> Timing:
        """The median time of a call in a CUDA graph, on random tensors of its own."""
        return Timing(*self._plan.measure())
