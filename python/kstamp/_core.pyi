# The compiled extension, python/extension. It is private: use what `kstamp` exports.
from collections.abc import Callable, Sequence
from typing import Any, final

from kstamp._error import Error

version: str
device_name: str

def prefer_nvrtc_in(folders: Sequence[str], /) -> None: ...
def find_nvrtc() -> str: ...
def read_workload(path: str, /) -> list[tuple[str, str, int]]: ...
def respell(row: str, /) -> str: ...
def layout_of(tensor: object, name: str) -> tuple[int, tuple[int, ...], tuple[int, ...]]: ...
def select(
    runtime: Runtime, rows: Sequence[str], max_workspace: int | None, deterministic: bool, threads: int
) -> list[Plan | Error]: ...
def tune(runtime: Runtime, rows: Sequence[str], options: dict[str, Any], /) -> list[dict[str, Any]]: ...
def tune_kernel(
    runtime: Runtime, tunable: object, arguments: list[object], options: dict[str, Any], /
) -> dict[str, Any]: ...

@final
class Runtime:
    gpu: int | None
    name: str
    architecture: str
    @staticmethod
    def open(
        target: str | None,
        gpu: int | None,
        cache_dir: str,
        cache_path: Sequence[str] | None,
        cache_max_size: int | None,
        on_miss: str | None,
        must_store: bool,
        records: Sequence[str] | None,
    ) -> Runtime: ...
    def counters(self) -> dict[str, Any]: ...

@final
class Plan:
    row: str
    sku: str
    strategy: str
    tile: dict[str, int]
    chosen_by: str
    workspace_size: int
    prepared_size: int
    def arguments(self) -> list[dict[str, Any]]: ...
    def precision(self) -> dict[str, Any]: ...
    def kernels(self) -> list[dict[str, Any]]: ...
    def source(self, kernel: int, /) -> str: ...
    def run(self, tensors: list[Any], workspace: object, stream: int | None) -> None: ...
    def prepare(self, tensors: list[Any], memory: object, stream: int | None) -> Plan: ...
    def check(self, seed: int, /) -> tuple[bool, float, str]: ...
    def measure(self) -> tuple[float, float, float]: ...

@final
class Template:
    @staticmethod
    def from_file(path: str, headers: dict[str, str], folders: Sequence[str], /) -> Template: ...
    @staticmethod
    def from_string(
        name: str, source: str, headers: dict[str, str], folders: Sequence[str], /
    ) -> Template: ...

@final
class Kernel:
    constants: dict[str, Any]
    is_tuned: bool
    @staticmethod
    def compile(runtime: Runtime, template: Template, entry: str, constants: dict[str, Any], /) -> Kernel: ...
    @staticmethod
    def select(runtime: Runtime, tunable: object, /) -> Kernel: ...
    def info(self) -> dict[str, Any]: ...
    def source(self) -> str: ...
    def launch(self, geometry: Sequence[int], arguments: tuple[object, ...], stream: int | None) -> None: ...

@final
class Torch:
    def __init__(
        self,
        tensor: type,
        parameter: type,
        current_stream: Callable[[int], int],
        describe: Callable[[Any], tuple[Any, ...]],
        use_exchange: bool,
        /,
    ) -> None: ...

@final
class Launcher:
    def __init__(
        self,
        torch: Torch,
        plan: Plan,
        channels_last: bool,
        outputs: Sequence[tuple[Sequence[int], tuple[int, ...], object, int, int]],
        /,
    ) -> None: ...
    def call(self, *tensors: Any) -> Any: ...

@final
class CallTable:
    def __init__(self, torch: Torch, is_bucketed: Sequence[bool], /) -> None: ...
    def call(self, minds_gradient: bool, /, *arguments: Any) -> Any: ...
    def learn(self, launcher: Launcher, /, *arguments: Any) -> None: ...
    def remember(self, checked: object, /, *arguments: Any) -> None: ...
    def recall(self, *arguments: Any) -> Any: ...
