"""Where kernels come from and where they run."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from kstamp import _core
from kstamp._custom import Buffer, Kernel, Path, Template, TensorMap, Tunable, host_bytes
from kstamp._dlpack import Tensor
from kstamp._error import Error
from kstamp._network import Network, NetworkOptions, NetworkPlan, select_network
from kstamp._plan import Plan
from kstamp._rows import Row, memory_layout, to_text
from kstamp._tuning import Constant, TuneOptions, TuneResult, read_result, spell_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Counters:
    """Kernel lookups since the runtime was made."""

    memory_hits: int
    disk_hits: int
    misses: int
    compiled: int
    compile_seconds: float
    evicted: int


def _paths(paths: Iterable[Path] | Path | None) -> list[str] | None:
    if paths is None:
        return None
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


class Runtime:
    """A GPU, or a named target, and a kernel cache. It is safe to use from many threads.

    `target` (`"h100"`, `"sm_80"`, or a description that `kstamp doctor` prints) needs no GPU: its plans fill
    the cache, and cannot run. `device` is a GPU's ordinal; the default is the calling thread's current GPU.
    The rest are C++'s `RuntimeOptions`.
    """

    def __init__(
        self,
        *,
        target: str | None = None,
        device: int | None = None,
        cache_dir: Path | None = None,
        cache_path: Iterable[Path] | Path | None = None,
        cache_max_size: int | None = None,
        on_miss: Literal["compile", "substitute", "fail"] | None = None,
        must_store: bool = False,
        records: Iterable[Path] | Path | None = None,
    ) -> None:
        self._runtime = _core.Runtime.open(
            target,
            device,
            os.fspath(cache_dir or ""),
            _paths(cache_path),
            cache_max_size,
            on_miss,
            must_store,
            _paths(records),
        )
        self.target: str = self._runtime.name
        self.architecture: str = self._runtime.architecture
        self.sm_count: int = self._runtime.sm_count
        self.device: int | None = self._runtime.gpu

    def __repr__(self) -> str:
        return f"<kstamp.Runtime {self.target} {self.architecture}>"

    def counters(self) -> Counters:
        return Counters(**self._runtime.counters())

    def plan(
        self,
        problem: Row,
        /,
        *,
        like: Mapping[str, Tensor] | None = None,
        max_workspace: int | None = None,
        deterministic: bool = False,
        **fields: Any,
    ) -> Plan:
        """Chooses a problem's kernels, and compiles those that are not in the cache.

        `problem` is an op's name or a whole row, and `fields` add to it. `like` names real tensors, whose
        strides and alignment the plan is then made for.
        """
        if isinstance(problem, str):
            problem = json.loads(_core.respell(problem)) if "{" in problem else {"op": problem}
        row = {**problem, **fields}
        if like:
            layouts = {name: memory_layout(*_core.layout_of(tensor, name)) for name, tensor in like.items()}
            row["tensors"] = {**row.get("tensors", {}), **layouts}
        [plan] = _core.select(self._runtime, [to_text(row)], max_workspace, deterministic, 1)
        if isinstance(plan, Error):
            raise plan
        return Plan(plan)

    def plans(
        self,
        problems: Iterable[Row],
        *,
        max_workspace: int | None = None,
        deterministic: bool = False,
        threads: int = 0,
    ) -> list[Plan]:
        """As `plan` for each row, on `threads` threads (0: one a core). A bad row raises at the end."""
        rows = [to_text(problem) for problem in problems]
        plans = []
        for index, plan in enumerate(
            _core.select(self._runtime, rows, max_workspace, deterministic, threads)
        ):
            if isinstance(plan, Error):
                raise Error(f"problem {index}: {plan}", plan.kind)
            plans.append(Plan(plan))
        return plans

    def tune(self, problems: Iterable[Row], **options: "Unpack[TuneOptions]") -> list[TuneResult]:
        """Finds each problem's fastest right kernel, in a worker process, and records it for later plans."""
        rows = [to_text(problem) for problem in problems]
        return [read_result(result) for result in _core.tune(self._runtime, rows, spell_options(options))]

    def compile(
        self,
        template: Template,
        entry: str,
        given: Mapping[str, Constant] | None = None,
        /,
        **constants: Constant,
    ) -> Kernel:
        """Stamps a template of one's own. `entry` is a `__global__` function as C++ names it.

        `given` holds more constants, and options and macros: `{"--use_fast_math": True, "-DACT": "tanhf"}`.
        """
        return self.compile_all(template, [entry], given, **constants)[0]

    def compile_all(
        self,
        template: Template,
        entries: Sequence[str],
        given: Mapping[str, Constant] | None = None,
        /,
        **constants: Constant,
    ) -> list[Kernel]:
        """Several kernels from one compile. They share their `__device__` variables."""
        values = dict(**(given or {}), **constants)
        return [
            Kernel(each) for each in _core.Kernel.compile(self._runtime, template._template, entries, values)
        ]

    @overload
    def select(self, tunable: Tunable | Row) -> Kernel: ...
    @overload
    def select(self, tunable: Network, /, **options: "Unpack[NetworkOptions]") -> NetworkPlan: ...
    def select(self, tunable: Tunable | Row | Network, **options: Any) -> Kernel | NetworkPlan:
        """For a network, chooses and compiles the kernels of all its launches, in parallel.

        For a `Tunable` or a `custom` row, it is `compile` with the recorded constants. It never tunes.
        """
        if isinstance(tunable, Network):
            return select_network(self._runtime, tunable, **options)
        if options:
            raise TypeError(f"select takes no {', '.join(options)} for a kernel")
        if isinstance(tunable, str | Mapping):
            return Kernel(_core.Kernel.select_row(self._runtime, to_text(tunable)))
        return Kernel(_core.Kernel.select(self._runtime, tunable))

    def tune_kernel(
        self,
        tunable: Tunable,
        arguments: Iterable[object],
        *,
        variables: Mapping[str, object] | None = None,
        **options: "Unpack[TuneOptions]",
    ) -> TuneResult:
        """Finds and records the fastest right combination.

        `arguments` are numbers, `Buffer`s and `TensorMap`s of those. `variables` are set as by `Kernel.set`.
        """
        arguments = list(arguments)
        if any(isinstance(each, TensorMap) and not isinstance(each.tensor, Buffer) for each in arguments):
            raise TypeError(
                "a TensorMap in a sweep must hold a kstamp.Buffer, since it runs in another process"
            )
        values = {name: host_bytes(name, each) for name, each in (variables or {}).items()}
        return read_result(
            _core.tune_kernel(self._runtime, tunable, arguments, values, spell_options(options))
        )
