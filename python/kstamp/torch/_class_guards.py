"""Dynamo takes classes, methods and literal defaults for constants. This recaptures when one changes."""

import weakref
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstantVariable, UnspecializedNNModuleVariable, UserDefinedObjectVariable
from torch._dynamo.variables.functions import _spec_cache

from kstamp import _core

_FILLED_IN_BY_PYTHON = {"__slotnames__", "__annotations__"}


class _ClassAttributeNames:
    """Notices an attribute that a class gains, which could hide that of a base class or of an instance."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self._tables = [vars(base) for base in {base for kind in kinds for base in kind.__mro__}]
        self._names = self._read()
        self._sizes = list(map(len, self._tables))

    def _read(self) -> list[set[str]]:
        return [table.keys() - _FILLED_IN_BY_PYTHON for table in self._tables]

    def are_the_same(self) -> bool:
        """Most calls compare only the counts."""
        if (sizes := list(map(len, self._tables))) != self._sizes and self._read() == self._names:
            self._sizes = sizes
        return sizes == self._sizes


def _methods(kinds: set[type], traced: set[CodeType]) -> list[tuple[Any, str, Any]]:
    calls = [(kind, "__call__", kind.__call__) for kind in kinds if isinstance(kind.__call__, FunctionType)]
    return calls + [
        item
        for kind in kinds
        for base in kind.__mro__
        for name, function in vars(base).items()
        if isinstance(function, FunctionType) and function.__code__ in traced
        for item in ((kind, name, getattr(kind, name)), (function, "__code__", function.__code__))
    ]


def _defaults(functions: list[FunctionType]) -> list[tuple[Any, int, Any]]:
    return [
        (weakref.ref(function), -place, value)
        for function in functions
        for place, value in enumerate(reversed(function.__defaults__ or ()), 1)
        if ConstantVariable.is_literal(value)
    ]


def guard_classes() -> None:
    output = InstructionTranslator.current_tx().output
    traced = set(output.tracing_context.traced_code)
    variables = output.side_effects.id_to_variable.values()
    kinds = {type(v.value) for v in variables if isinstance(v, UserDefinedObjectVariable)}
    # Dynamo keeps the signature of every function that it has called.
    functions = [each for each in list(_spec_cache) if each.__code__ in traced]
    names, methods, defaults = _ClassAttributeNames(kinds), _methods(kinds, traced), _defaults(functions)
    function_guards = [guard for guard in output.guards if guard.create_fn is GuardBuilder.CLOSURE_MATCH]
    modules = [
        (weakref.ref(v.value), type(v.value), id(vars(v.value)))
        for v in variables
        if isinstance(v, UnspecializedNNModuleVariable)
    ]

    def add_guard(builder: Any, guard: Any) -> None:
        # A model may ask a function for an attribute, and never call it.
        read = {value for value in map(builder.get, function_guards) if isinstance(value, FunctionType)}
        counts = [(weakref.ref(function), len(vars(function))) for function in read.union(functions)]

        def are_unchanged(_: object) -> bool:
            return (
                names.are_the_same()
                and _core.have_attributes(methods)
                and _core.keep_class_and_dict(modules)
                and _core.keep_defaults(defaults)
                and all((function := weak()) is None or len(vars(function)) == n for weak, n in counts)
            )

        builder.guard_manager.root.add_lambda_guard(are_unchanged, ["no class or method has changed"], None)

    install_guard(GlobalStateSource().make_guard(add_guard))
