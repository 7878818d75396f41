"""What a peer is made of: random tensors, and the calls on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from results import Problem

Call = Callable[[], Sequence[torch.Tensor]]
"""Runs the op once, and returns all of its outputs."""

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
}


@dataclass
class Case:
    """One set of inputs, and the calls on it."""

    inputs: Sequence[torch.Tensor]
    peer: Call
    eager: Call | None = None
    """With the epilogue as separate ops. None where there is no epilogue, or PyTorch cannot express it."""
    compiled: Call | None = None
    """The peer through torch.compile. The faster of the two counts."""
    may_wait: bool = False
    """Whether some releases of the peer make the host wait for the GPU, which a graph cannot hold."""


def uniform(shape: Sequence[int], dtype: torch.dtype, device: str) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype, device=device).uniform_(-1, 1)


def image(problem: Problem, outer: int, channels: int, extents: Sequence[int], device: str) -> torch.Tensor:
    """Indexed `[outer, channels, extents...]`, as PyTorch wants, and stored in the problem's layout."""
    dtype = DTYPES[problem["dtype"]]
    if problem.get("layout") == "channels_last":
        return uniform([outer, *extents, channels], dtype, device).movedim(-1, 1)
    return uniform([outer, channels, *extents], dtype, device)
