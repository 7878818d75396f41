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
    cooperative: bool = False
    """All blocks run at once, so that they can wait for each other."""
    dependent: bool = False
    """Programmatic dependent launch: the kernel may start before the one ahead of it ends."""

    @property
    def _flat(self) -> list[int]:
        extents = _three("grid", self.grid) + _three("block", self.block) + _three("cluster", self.cluster)
        return [*extents, operator.index(self.shared_bytes), int(self.cooperative), int(self.dependent)]


@dataclass(frozen=True)
class Address:
    """A tensor as an argument of a kernel that follows its strides, whatever they are."""

    tensor: object


@dataclass(frozen=True)
class TensorMap:
    """A tensor as a TMA descriptor, for a parameter `const __grid_constant__ CUtensorMap`.

    `box` has an extent for each of the tensor's axes. In a sweep, `tensor` is a `Buffer`, and `box` and
    `swizzle_bytes` may be functions of the constants.
    """

    tensor: object
    box: Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]
    swizzle_bytes: int | Callable[[dict[str, Any]], int] = 0

    def _flat(self, constants: dict[str, Any]) -> tuple[list[int], int]:
        box = self.box(constants) if callable(self.box) else self.box
        swizzle = self.swizzle_bytes(constants) if callable(self.swizzle_bytes) else self.swizzle_bytes
        return [operator.index(extent) for extent in box], operator.index(swizzle)


def host_bytes(name: str, values: Any) -> bytes:
    """A variable's values. A list or a Python number has no element type, so it is refused."""
    try:
        return memoryview(values).tobytes()
    except TypeError:
        raise TypeError(
            f"the values of {name} must be a NumPy array or scalar, a ctypes value or bytes, "
            f"not {type(values).__name__}"
        ) from None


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
        boxes = {
            place: each._flat(self.constants)
            for place, each in enumerate(arguments)
            if isinstance(each, TensorMap)
        }
        if strided or boxes:
            arguments = tuple(
                each.tensor if isinstance(each, Address | TensorMap) else each for each in arguments
            )
        refuse_negated(enumerate(arguments, 1))
        self._kernel.launch(geometry._flat, arguments, strided, boxes, stream_handle(stream))

    @property
    def geometry(self) -> Geometry:
        """What the `Tunable` or the row that it was selected from gives for its constants."""
        flat = self._kernel.geometry()
        grid, block, cluster = (tuple(flat[first : first + 3]) for first in (0, 3, 6))
        return Geometry(grid, block, flat[9], cluster, bool(flat[10]), bool(flat[11]))

    def blocks_per_sm(self, block: Extents, shared_bytes: int = 0) -> int:
        """The occupancy: how many such blocks an SM runs at once."""
        return self._kernel.blocks_per_sm(Geometry(1, block, shared_bytes)._flat)

    def set(self, variable: str, values: object, *, stream: object = None) -> None:
        """Copies host values to the start of a `__constant__` or `__device__` variable.

        Like `get`, it runs in order on `stream`, and waits for it. With none, it waits for all streams.
        """
        self._kernel.set(variable, host_bytes(variable, values), stream_handle(stream))

    def get(self, variable: str, *, stream: object = None) -> bytes:
        """The whole variable. `numpy.frombuffer` gives it a type."""
        return self._kernel.get(variable, stream_handle(stream))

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
    """How to read the values, as `"bf16"`. The default is the array's own type."""

    def __post_init__(self) -> None:
        if (self.before is None and self.expected is None) != (self.scratch_bytes > 0):
            raise Error("a Buffer needs before, expected or both, or else scratch_bytes alone")
        if self.dtype not in (None, *_DTYPES):
            raise Error(f"dtype is {self.dtype!r}, but must be one of {', '.join(_DTYPES)}")
        for values in (self.before, self.expected):
            if values is not None:
                memoryview(values)  # A list of small ints would pass for bytes.

    def _shape(self) -> tuple[int, ...]:
        values = self.before if self.expected is None else self.expected
        return () if values is None else memoryview(values).shape or ()

    def _compared_as(self) -> str:
        """A name that is no dtype's compares bytes."""
        values = self.before if self.expected is None else self.expected
        if self.dtype or values is None:
            return self.dtype or ""
        view = memoryview(values)
        code = view.format.lstrip("@=<")
        return f"{'f' if code in 'efd' else 'i' if code in 'ilq' else 'b'}{8 * view.itemsize}"
