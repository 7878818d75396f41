"""The convolutions of a compiled graph that no part takes, such as those that record a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kstamp.torch import _conv, _conv_transpose
from kstamp.torch._op import is_transformed


def _drop_in(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    theirs = getattr(torch, ours.__name__)

    def convolution(*args: Any, **kwargs: Any) -> Tensor:
        # A model may use `torch.func` or dual tensors inside its `forward`.
        return (theirs if is_transformed() else ours)(*args, **kwargs)

    return convolution


DROP_INS = {
    getattr(torch, name): _drop_in(getattr(home, name))
    for home, kind in ((_conv, "conv"), (_conv_transpose, "conv_transpose"))
    for name in (f"{kind}{rank}d" for rank in (1, 2, 3))
}
"""For PyTorch's convolution functions, kstamp's. These do record gradients."""
