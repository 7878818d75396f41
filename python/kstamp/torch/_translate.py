"""From traced ATen ops to the C++ graph, for one set of sizes. Fusion is left to the graph's passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves

from kstamp import _core
from kstamp._error import Error
from kstamp.torch._aten import AtenOp, Call, Value, traced_size, values_in
from kstamp.torch._launch import DEVICE, FLOATS, INDICES

OFF_THE_GPU = "its tensors are not on a GPU"
NO_KERNEL = "kstamp has no kernel for it"

Rule = Callable[["Translator", AtenOp], Any]
"""Adds an op's nodes, and returns the one of its result, or those of its first few results."""
RULES: dict[str, Rule] = {}
"""By an op's name, which has its namespace before it unless that is ATen's."""
_TAKE_INDICES: set[Rule] = set()
_DTYPES = FLOATS | INDICES

# A batch-norm makes empty statistics to save, which nothing reads.
_ALLOCATIONS = ("empty", "new_empty", "zeros", "new_zeros")


class Refusal(Exception):
    """Why an op stays with PyTorch."""


def rule(*names: str, takes_indices: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for the ops of those names, and for their in-place forms."""

    def register(function: Rule) -> Rule:
        RULES.update({name + suffix: function for name in names for suffix in ("", "_")})
        if takes_indices:
            _TAKE_INDICES.add(function)
        return function

    return register


class Sizes:
    """Evaluates symbolic sizes for one call. With no `symbols`, that is the call that was traced."""

    def __init__(self, symbols: Sequence[tuple[torch.SymInt, int]] | None = None) -> None:
        self._symbols = symbols and {size.node.expr: sympy.Integer(value) for size, value in symbols}
        self._known: dict[Any, int] = {}

    def __call__(self, size: Any) -> Any:
        """Of a size, or of a list of them."""
        if isinstance(size, list | tuple):
            return [self(item) for item in size]
        if isinstance(size, int):
            return size
        if not isinstance(size, torch.SymInt) or traced_size(size) is None:
            raise Refusal("a size is not known before the call")
        if not self._symbols:
            return traced_size(size)
        expression = size.node.expr
        if expression not in self._known:
            self._known[expression] = int(expression.xreplace(self._symbols))
        return self._known[expression]


def is_frozen(value: Value) -> bool:
    """Whether `freeze` makes its promise of it."""
    return (
        value.is_weight
        and not value.is_rewritten
        and value.node is not None
        and value.node.op == "placeholder"
    )


class Translator:
    def __init__(self, sizes: Sizes, shares_kernels: bool, freezes: bool = False) -> None:
        self.graph = _core.Graph()
        self.sizes = sizes
        self.shares_kernels = shares_kernels
        self.inputs: list[Value] = []
        self.nodes: dict[Value, int] = {}
        """What each tensor holds now. An op that writes in place gives it another node."""
        self._freezes = freezes
        self._stale: set[Value] = set()
        """Those that share memory with a tensor that was written."""

    def __getitem__(self, value: Any) -> int:
        """The node of a tensor or a number."""
        if not isinstance(value, Value):
            return self.graph.scalar(number(value))
        if value in self._stale:
            raise Refusal("it reads memory that was written through another tensor")
        if value not in self.nodes and value.view and _is_view_of_input(value):
            with suppress(Refusal), self.atomically():
                self._add_op(value.view)
        if value not in self.nodes:
            if value.node is None:
                raise Refusal("it needs a result that kstamp does not compute, such as a pool's indices")
            self.add_input(value)
        return self.nodes[value]

    def add_input(self, value: Value) -> None:
        is_weight = is_frozen(value) if self._freezes else value.is_weight
        self.nodes[value] = self.graph.input(_DTYPES[value.dtype], self.shape(value), is_weight)
        self.inputs.append(value)

    def shape(self, value: Value) -> list[int]:
        return list(self.sizes(value.shape))

    def pointwise(self, function: str, dtype: torch.dtype, *inputs: int) -> int:
        return self.graph.pointwise(function, inputs, FLOATS[dtype])

    def add_call(self, name: str, call: Call) -> None:
        self.graph.name = name
        read = set(values_in([call.result, [op.arguments for op in call.ops]]))
        for op in call.ops:
            if not read.isdisjoint(values_in(op.result)) or not (op.is_view or op.name in _ALLOCATIONS):
                self._add_op(op)

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """Takes back all that was added if it is refused, and makes a `Refusal` of the graph's errors."""
        size, inputs, nodes, stale = len(self.graph), len(self.inputs), dict(self.nodes), set(self._stale)
        try:
            yield
        except (Refusal, Error) as error:
            self.graph.truncate(size)
            del self.inputs[inputs:]
            self.nodes, self._stale = nodes, stale
            raise Refusal(str(error)) from None

    def _add_op(self, op: AtenOp) -> None:
        operands, results = values_in(op.arguments), values_in(op.result)
        if any(value.device.type != DEVICE for value in operands):
            raise Refusal(OFF_THE_GPU)
        namespace = getattr(op.op, "namespace", "aten")
        add = RULES.get(op.name if namespace == "aten" else f"{namespace}::{op.name}")
        if add is None or "out" in op.arguments:
            raise Refusal(NO_KERNEL)
        tensors = operands + results[:1]
        dtypes = _DTYPES if op.is_view or add in _TAKE_INDICES else FLOATS
        if not all(value.is_plain and value.dtype in dtypes for value in tensors):
            raise Refusal("its tensors are not plain, dense tensors of floats")
        is_wide = {value.dtype == torch.float64 for value in tensors if value.dtype in FLOATS}
        if len({value.device for value in tensors}) > 1 or len(is_wide) > 1:
            raise Refusal("it mixes devices, or float64 with other types")
        if any(0 in self.shape(value) for value in tensors):
            raise Refusal("a tensor is empty")
        made = tree_leaves(add(self, op))
        written = {value.storage for value in op.written}
        if written:
            self._stale |= {value for value in self.nodes if value.storage in written} - {results[0]}
        for value, node in zip(results, made, strict=False):
            if list(self.graph.shape(node)) != self.shape(value):
                raise Refusal("kstamp does not take it with these shapes")
            self.nodes[value] = node


def number(value: Any) -> float:
    """An op's option or operand that is compiled into a kernel."""
    if not isinstance(value, int | float):
        raise Refusal("it takes a number that may change from call to call")
    return float(value)


def _is_view_of_input(value: Value) -> bool:
    """Such a view costs the host nothing inside the graph."""
    while value.view and not value.is_rewritten:
        value = values_in(value.view.arguments)[0]
    return not value.is_rewritten and value.node is not None and value.node.op == "placeholder"
