"""A user's own CUDA templates. docs/custom.md says what a template may hold."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kstamp import _core
from kstamp._dlpack import refuse_negated, stream_handle
from kstamp._error import Error
from kstamp._plan import KernelInfo
from kstamp._tuning import Constant

Path = str | os.PathLike[str]
Extents = int | Sequence[int]

_DTYPES = ("f16", "bf16", "f32", "f64", "i32", "i64")


class Template:
    """CUDA source and the headers that it reaches, as they were when it was made.

    An include is looked for beside the file, in `headers` (texts by name), in `folders`, and in the toolkit.
    """

    def __init__(self, template: _core.Template) -> None:
        self._template = template

    @classmethod
    def from_file(
        cls, path: Path, *, headers: Mapping[str, str] | None = None, folders: Iterable[Path] = ()
    ) -> "Template":
        return cls(
            _core.Template.from_file(os.fspath(path), dict(headers or {}), [os.fspath(f) for f in folders])
        )

    @classmethod
    def from_string(
        cls, name: str, source: str, *, headers: Mapping[str, str] | None = None, folders: Iterable[Path] = ()
    ) -> "Template":
        """`name` stands for the text in the compiler's log."""
        return cls(
            _core.Template.from_string(name, source, dict(headers or {}), [os.fspath(f) for f in folders])
        )


def _three(name: str, extents: Extents) -> list[int]:
    values = [operator.index(value) for value in (extents if isinstance(extents, Sequence) else [extents])]
    if not 1 <= len(values) <= 3:
        raise Error(f"{name} is {values}, but must have one to three extents")
    return values + [1] * (3 - len(values))


@dataclass(frozen=True)
class Geometry:
    """How to launch. `grid` and `cluster` count blocks; `shared_bytes` is the dynamic shared memory."""

    grid: Extents
    block: Extents
    shared_bytes: int = 0
    cluster: Extents = 1

    @property
    def _flat(self) -> list[int]:
        extents = _three("grid", self.grid) + _three("block", self.block) + _three("cluster", self.cluster)
        return [*extents, operator.index(self.shared_bytes)]


@dataclass(frozen=True)
class Address:
    """A tensor as an argument of a kernel that follows its strides, whatever they are."""

    tensor: object


class Kernel:
    """One stamped kernel, compiled and loaded. Made by `Runtime.compile` and `Runtime.select`."""

    def __init__(self, kernel: _core.Kernel) -> None:
        self._kernel = kernel
        self.constants: dict[str, Constant] = kernel.constants
        self.is_tuned: bool = kernel.is_tuned
        self.info = KernelInfo(**kernel.info())

    def launch(self, geometry: Geometry, /, *arguments: object, stream: object = None) -> None:
        """A contiguous tensor stands for its address and None for null; a number takes its parameter's size.

        Any other value with a buffer (a NumPy scalar, a ctypes struct, bytes) is passed as its bytes.
        `stream` is as in `Plan.run`.
        """
        strided = [place for place, argument in enumerate(arguments) if isinstance(argument, Address)]
        if strided:
            arguments = tuple(each.tensor if isinstance(each, Address) else each for each in arguments)
        refuse_negated(enumerate(arguments, 1))
        self._kernel.launch(geometry._flat, arguments, strided, stream_handle(stream))

    def source(self) -> str:
        """The stamped text of the main file."""
        return self._kernel.source()

    def ptx(self) -> str:
        """It compiles the kernel again, so it needs NVRTC."""
        return self._kernel.ptx()

    def cubin(self) -> bytes:
        return self._kernel.cubin()


@dataclass(frozen=True)
class Tunable:
    """One template, the ways to stamp it, and the problem that they all solve."""

    template: Template
    entry: str
    space: Mapping[str, Constant | Iterable[Constant]]
    """Each constant's value, or the values to try. Untuned, the first that can launch is taken."""
    geometry: Callable[[dict[str, Any]], Geometry]
    constraint: Callable[[dict[str, Any]], object] | None = None
    """A combination is left out where this gives false."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """What tells this problem from others of the same kernel. Each has its own record."""

    def _axes(self) -> dict[str, list[Constant]]:
        return {
            name: list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            for name, values in self.space.items()
        }

    def _allows(self, constants: dict[str, Any]) -> bool:
        return self.constraint is None or bool(self.constraint(constants))


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """A pointer parameter in a sweep, as host arrays (NumPy's, `array.array`, bytes).

    With `before` alone it is an input, with `expected` alone an output, and with both it is updated in place.
    With `scratch_bytes` it starts as rubbish and is not compared. An element is right within
    `atol + rtol * |expected|`.
    """

    before: Any = None
    expected: Any = None
    scratch_bytes: int = 0
    atol: float = 0.0
    rtol: float = 0.0
    dtype: str | None = None
    """How to read `expected`, as `"bf16"`. The default is the array's own type."""

    def __post_init__(self) -> None:
        if (self.before is None and self.expected is None) != (self.scratch_bytes > 0):
            raise Error("a Buffer needs before, expected or both, or else scratch_bytes alone")
        if self.dtype not in (None, *_DTYPES):
            raise Error(f"dtype is {self.dtype!r}, but must be one of {', '.join(_DTYPES)}")
        for values in (self.before, self.expected):
            if values is not None:
                memoryview(values)  # A list of small ints would pass for bytes.

    def _compared_as(self) -> str:
        """A name that is no dtype's compares bytes."""
        if self.dtype or self.expected is None:
            return self.dtype or ""
        view = memoryview(self.expected)
        code = view.format.lstrip("@=<")
        return f"{'f' if code in 'efd' else 'i' if code in 'ilq' else 'b'}{8 * view.itemsize}"
