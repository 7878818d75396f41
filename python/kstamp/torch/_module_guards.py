"""Where Dynamo may skip a module's guards, because none of the dictionaries below it has changed.

That saves most of a call's host time. But it is right only where every change shows in such a dictionary.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, FunctionType, MethodType
from typing import Any
from unittest import mock

from torch import Tensor, nn
from torch._C._dynamo.guards import CodeGuardAccessor, DictGuardManager, GuardManager
from torch._dynamo import config
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource
from torch._guards import Guard

# These match the Python expression by which Dynamo reaches a guarded value.
_FILLED_KEY_BY_KEY = re.compile(r"(\.__dict__\)?|\._(parameters|buffers|modules))$")
_MEMBER_OF_A_CLASS = re.compile(r"\.__dict__\)\['\w+'\]$")


def _shows_every_change(manager: Any) -> bool:
    kind, source = manager.get_type_of_guarded_value(), manager.get_source()
    if isinstance(manager, DictGuardManager):
        # Dynamo does not watch an empty one, and an OrderedDict keeps its order elsewhere.
        return kind is dict and bool(manager.get_key_value_managers())
    if kind is dict:  # It may be empty, and Dynamo ignores the event by which `update` then fills it.
        return bool(manager.get_accessors() or _FILLED_KEY_BY_KEY.search(source))
    if kind in (FunctionType, MethodType):  # `guard_classes` checks the code of a class's functions.
        is_checked = _MEMBER_OF_A_CLASS.search(source)
        return all(is_checked and isinstance(each, CodeGuardAccessor) for each in manager.get_accessors())
    return kind is not CellType


def _mark_tag_safe(manager: Any, mark: Any = GuardManager.mark_tag_safe) -> None:
    if _shows_every_change(manager):
        mark(manager)


def _create_guard(guard: Guard, builder: GuardBuilder, create: Any = Guard.create) -> Any:
    source = guard.originating_source
    if guard.create_fn is not GuardBuilder.HASATTR or not isinstance(source, AttrSource):
        return create(guard, builder)
    owner = builder.get(source.base)
    if isinstance(owner, nn.Sequential | nn.ModuleList | nn.ModuleDict) and source.member == "__iter__":
        # The type implies it, and its own guard would bar the skip for all modules above.
        return create(source.base.make_guard(GuardBuilder.TYPE_MATCH), builder)
    if isinstance(owner, Tensor) and not hasattr(owner, source.member):
        # No dictionary that Dynamo watches would show the new attribute.
        check = f"not hasattr({source.base.name}, {source.member!r})"
        return builder.add_python_lambda_leaf_guard_to_root([check], [check])
    return create(guard, builder)


@contextmanager
def exact_skipping() -> Iterator[None]:
    with (
        # `guard_classes` knows the captured model alone, so another that shares its graph ends the skipping.
        config.patch(max_saved_pointers_for_recursive_dict_tags_check=1),
        mock.patch.object(GuardManager, "mark_tag_safe", _mark_tag_safe),
        mock.patch.object(Guard, "create", _create_guard),
    ):
        yield
