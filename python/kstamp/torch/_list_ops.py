"""Ops with more inputs or outputs than an `Op` takes: how they are registered, planned and launched."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kstamp import _core
from kstamp._rows import memory_layout, to_text
from kstamp.torch._launch import DEVICE, TORCH, bucket
from kstamp.torch._plans import MOST_PLANS, PlanKey, plan_for

Describe = Callable[[list[int]], tuple[dict[str, Any], Sequence[str]]]
"""Takes a bound on each table's indices, and gives the row and the names of the call's tensors."""


class _Known(NamedTuple):
    plan: _core.Plan
    bounds: list[int]


_library = torch.library.Library("kstamp", "FRAGMENT")
_known: dict[tuple[bytes, Any], _Known] = {}


def define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """The custom op, for calls that PyTorch must see. The others may call `kernel` itself."""
    _library.define(name + schema)
    _library.impl(name, kernel, DEVICE.upper())
    torch.library.register_fake(f"kstamp::{name}", fake)
    return getattr(torch.ops.kstamp, name).default


def launch(tensors: list[Tensor], key: Any, counts: Sequence[int], describe: Describe) -> None:
    """`tensors` are the plan's arguments, `counts` each table's indices, and `key` all else that the row has.

    The bounds of one kind of call only ever grow. If each call had its own rounded up, ragged bags would need
    a plan for every mix of them.
    """
    kind = (_core.kind_of(TORCH, tensors), key)
    known = _known.get(kind)
    if known is None or any(count > bound for count, bound in zip(counts, known.bounds, strict=True)):
        bounds = [max(bucket(count), known.bounds[i] if known else 0) for i, count in enumerate(counts)]
        row, names = describe(bounds)
        layouts = {
            name: layout
            for name, t in zip(names, tensors, strict=True)
            if (layout := memory_layout(t.data_ptr(), t.shape, t.stride()))
        }
        plan = plan_for(PlanKey(tensors[0].device.index or 0, False, to_text(row | {"tensors": layouts})))
        if plan is None:  # Inside `compiling_together`.
            return
        if len(_known) > MOST_PLANS:
            _known.clear()
        known = _known[kind] = _Known(plan, bounds)
    _core.launch_list(TORCH, known.plan, tensors)
