"""Which of a model's forward hooks its copy shares, and which it gets a copy of."""

import copy
import functools
from collections import defaultdict, deque
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_CONTAINERS = (list, tuple, set, frozenset, deque)


def _parts(value: Any) -> Iterable[Any]:
    """What a deep copy of `value` would copy with it."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return (value.__self__,)
    if isinstance(value, type | FunctionType | ModuleType):
        return ()
    items = value.values() if isinstance(value, dict) else value if isinstance(value, _CONTAINERS) else ()
    return *items, *getattr(value, "__dict__", {}).values()


def _unrelated(root: Any, copies: dict[int, Any]) -> dict[int, Any]:
    """By their ids, `root` and whatever it holds, but for the objects that lead to one of `copies`."""
    held, holders, unread = {id(root): root}, defaultdict(list), [root]
    while unread:
        holder = unread.pop()
        for part in () if id(holder) in copies else _parts(holder):
            holders[id(part)].append(id(holder))
            if id(part) not in held:
                held[id(part)] = part
                unread.append(part)
    related = [key for key in held if key in copies]
    while related:
        key = related.pop()
        held.pop(key, None)
        related += holders.pop(key, ())
    return held


def _names(function: Any, kind: type) -> set[str]:
    """Those in a method's code, and in the methods of its class that it names."""
    names: set[str] = set()
    unread = [function]
    while unread:
        code = unread.pop()
        code = getattr(code, "__code__", code)
        if isinstance(code, CodeType):
            unread += [*code.co_consts, *(getattr(kind, name, None) for name in set(code.co_names) - names)]
            names.update(code.co_names)
    return names


def _used(hook: Any, copies: dict[int, Any]) -> list[Any]:
    """What the hook works with. A feature extractor holds the model, but its hook leaves it be."""
    if isinstance(hook, functools.partial):
        return [*_used(hook.func, copies), hook.args, hook.keywords]
    owner, function = (
        (hook.__self__, hook.__func__) if isinstance(hook, MethodType) else (hook, type(hook).__call__)
    )
    if id(owner) in copies:
        return [owner]
    kind = type(owner)
    return [getattr(owner, name, None) for name in _names(function, kind) if not hasattr(kind, name)]


def hook_for_copy(hook: Any, copies: dict[int, Any]) -> Any:
    """The hook itself, or one that works with the copied model's objects and shares all others.

    `copies` is the memo of the model's `deepcopy`.
    """
    used = _used(hook, copies)
    if id(used) in _unrelated(used, copies):
        return hook
    shared = _unrelated(hook, copies)
    copies.update(shared)
    copied = copy.deepcopy(hook, copies)
    for key in shared:
        del copies[key]
    return copied
