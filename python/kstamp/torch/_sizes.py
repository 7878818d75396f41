"""When a layer stops getting kernels of its own for each image size."""

from typing import Any

from kstamp._rows import to_text
from kstamp.torch._launch import bucket

MOST_FIXED_SIZES = 6
"""A feature pyramid runs one layer at five sizes."""

_fixed_sizes: dict[str, set[tuple[int, ...]]] = {}


def has_own_plan(row: dict[str, Any]) -> bool:
    """Whether the row's image size is among the first few at which its layer has run."""
    layer = to_text(
        {name: value for name, value in row.items() if name not in ("batch", "input", "num_rois")}
    )
    sizes = _fixed_sizes.setdefault(layer, set())
    if len(sizes) < MOST_FIXED_SIZES:
        sizes.add(tuple(row["input"]))
    return tuple(row["input"]) in sizes


def with_dynamic_extents(row: dict[str, Any]) -> dict[str, Any]:
    """The row of the plan that serves every size up to the next power of two along each axis."""
    return row | {"input": [bucket(extent) for extent in row["input"]], "dynamic": ["input"]}
