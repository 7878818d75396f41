"""The plans that calls have needed so far, and compiling several at once."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kstamp import _core
from kstamp._error import Error
from kstamp._runtime import Runtime

MOST_PLANS = 4096


class PlanKey(NamedTuple):
    gpu: int
    deterministic: bool
    row: str


class _ThreadState(threading.local):
    collected: dict[PlanKey, None] | None = None
    """The plans that the thread's calls have asked for inside `compiling_together`."""
    collecting_gpu = 0
    before_compiling: Callable[[], None] | None = None
    """Called, once, when one of the thread's calls lacks its plan. It may make that plan and others."""


thread_state = _ThreadState()
_plans: dict[PlanKey, _core.Plan] = {}


@functools.cache
def runtime_of(gpu: int) -> Runtime:
    return Runtime(device=gpu)


def _select(keys: Sequence[PlanKey]) -> list[_core.Plan | Error]:
    """In parallel, for keys that differ only in their rows."""
    runtime = runtime_of(keys[0].gpu)._runtime
    plans = _core.select(runtime, [key.row for key in keys], None, keys[0].deterministic, 0)
    if len(_plans) > MOST_PLANS:
        _plans.clear()
    _plans.update((key, plan) for key, plan in zip(keys, plans, strict=True) if not isinstance(plan, Error))
    return plans


def make_plans(keys: Iterable[PlanKey]) -> list[Error]:
    """Makes those that are new, as `_select` does, and returns the errors."""
    new = [key for key in dict.fromkeys(keys) if key not in _plans]
    return [plan for plan in _select(new) if isinstance(plan, Error)] if new else []


@contextmanager
def compiling_together(gpu: int) -> Iterator[None]:
    """Calls inside launch nothing new, and may take meta tensors. At the end all their plans are made."""
    collected: dict[PlanKey, None] = {}
    thread_state.collected, thread_state.collecting_gpu = collected, gpu
    try:
        yield
    finally:
        thread_state.collected = None
    for deterministic in (False, True):
        make_plans(key for key in collected if key.deterministic == deterministic)


def plan_for(key: PlanKey) -> _core.Plan | None:
    """None only inside `compiling_together`."""
    if thread_state.collected is not None:
        thread_state.collected[key._replace(gpu=thread_state.collecting_gpu)] = None
        return None
    if key not in _plans and (prepare := thread_state.before_compiling):
        thread_state.before_compiling = None
        prepare()
    plan = _plans.get(key) or _select([key])[0]
    if isinstance(plan, Error):
        raise plan
    return plan
