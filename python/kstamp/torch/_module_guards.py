"""Where Dynamo may skip a module's guards, because none of the dictionaries below it has changed.

That saves most of a call's host time. But it is right only where every change shows in such a dictionary.
"""

import functools
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, FunctionType, MethodType
from typing import Any
from unittest import mock

from torch import nn
from torch._C._dynamo.guards import CodeGuardAccessor, DictGuardManager, GuardManager
from torch._dynamo import config
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstantVariable, UnspecializedNNModuleVariable, UserDefinedObjectVariable
from torch._dynamo.variables.functions import _spec_cache

from kstamp import _core

_FILLED_KEY_BY_KEY = re.compile(r"(\.__dict__\)?|\._(parameters|buffers|modules))$")
_OF_A_CLASS = re.compile(r"\.__dict__\)\['\w+'\]$")


def _shows_every_change(manager: Any) -> bool:
    kind, source = manager.get_type_of_guarded_value(), manager.get_source()
    if isinstance(manager, DictGuardManager):
        # Dynamo does not watch an empty one, and an OrderedDict keeps its order elsewhere.
        return kind is dict and bool(manager.get_key_value_managers())
    if kind is dict:  # It may be empty, and Dynamo ignores the event by which `update` then fills it.
        return bool(manager.get_accessors() or _FILLED_KEY_BY_KEY.search(source))
    if kind in (FunctionType, MethodType):  # `guard_methods` checks the code of a class's functions.
        is_checked = _OF_A_CLASS.search(source)
        return all(is_checked and isinstance(each, CodeGuardAccessor) for each in manager.get_accessors())
    return kind is not CellType


def _mark_tag_safe(manager: Any, mark: Any = GuardManager.mark_tag_safe) -> None:
    if _shows_every_change(manager):
        mark(manager)


@functools.wraps(GuardBuilder.HASATTR)
def _guard_presence(builder: GuardBuilder, guard: Any, add: Any = GuardBuilder.HASATTR) -> None:
    """A container's type implies its `__iter__`, whose guard would bar the skip for all modules above."""
    source = guard.originating_source
    asks_for_iter = isinstance(source, AttrSource) and source.member == "__iter__"
    if asks_for_iter and isinstance(builder.get(source.base), nn.Sequential | nn.ModuleList | nn.ModuleDict):
        builder.TYPE_MATCH(source.base.make_guard(GuardBuilder.TYPE_MATCH))
    else:
        add(builder, guard)


@contextmanager
def exact_skipping() -> Iterator[None]:
    with (
        # `guard_methods` knows the captured model alone, so another that shares its graph ends the skipping.
        config.patch(max_saved_pointers_for_recursive_dict_tags_check=1),
        mock.patch.object(GuardManager, "mark_tag_safe", _mark_tag_safe),
        mock.patch.object(GuardBuilder, "HASATTR", _guard_presence),
    ):
        yield


def guard_methods() -> None:
    """Dynamo takes classes, methods and literal defaults for constants. This recaptures when one changes."""
    output = InstructionTranslator.current_tx().output
    traced = set(output.tracing_context.traced_code)
    variables = output.side_effects.id_to_variable.values()
    methods = [
        item
        for kind in {type(v.value) for v in variables if isinstance(v, UserDefinedObjectVariable)}
        for base in kind.__mro__
        for name, function in vars(base).items()
        if isinstance(function, FunctionType) and function.__code__ in traced
        for item in ((kind, name, getattr(kind, name)), (function, "__code__", function.__code__))
    ]
    modules = [
        (weakref.ref(v.value), type(v.value), id(vars(v.value)))
        for v in variables
        if isinstance(v, UnspecializedNNModuleVariable)
    ]
    defaults = [
        (weakref.ref(function), -place, value)
        for function in list(_spec_cache)  # Every function that Dynamo has called.
        if function.__code__ in traced
        for place, value in enumerate(reversed(function.__defaults__ or ()), 1)
        if ConstantVariable.is_literal(value)
    ]

    def are_unchanged(_: object) -> bool:
        return (
            _core.have_attributes(methods)
            and _core.keep_class_and_dict(modules)
            and _core.keep_defaults(defaults)
        )

    def add_guard(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(are_unchanged, ["no class or method was replaced"], None)

    install_guard(GlobalStateSource().make_guard(add_guard))
