"""`optimize`: a copy of a model whose calls go through the `torch.compile` back end."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from kstamp.torch._hooks import hook_for_copy

Model = TypeVar("Model", bound=nn.Module)


def _copy(model: Model) -> Model:
    """A deep copy, but for the forward hooks that report to an object outside the model."""
    tables = [
        table for module in model.modules() for table in (module._forward_hooks, module._forward_pre_hooks)
    ]
    memo: dict[int, Any] = {id(table): type(table)() for table in tables}
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # As weight_norm leaves; deepcopy refuses it.
                memo[id(value)] = value.detach().clone()
    copied = copy.deepcopy(model, memo)
    for table in tables:
        for key, hook in table.items():
            memo[id(table)][key] = hook_for_copy(hook, memo)
    return copied


def _may_convolve(module: nn.Module) -> bool:
    return any(nn.parameter.is_lazy(t) or t.dim() > 2 for t in (*module.parameters(), *module.buffers()))


def optimize(model: Model, *, freeze: bool = False) -> Model:
    """A copy of `model` for inference, whose convolutional parts are compiled by kstamp. Call `eval()` first.

    The first call on new shapes captures the model and compiles the kernels in parallel. `freeze` promises
    that no parameter or buffer changes after that call, so that work on them alone is done once.
    """
    from kstamp.torch._capture import CapturedCall, OwnCode, Troubles  # noqa: PLC0415 - Dynamo loads slowly

    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize takes a torch.nn.Module, but got {type(model).__name__}")
    with torch.inference_mode(False):
        optimized = _copy(model)
        for parameter in optimized.parameters():
            parameter.requires_grad = False
    # Submodules too, since methods such as `generate` and `decode` call them with no call of the model.
    troubles = Troubles()
    for module in optimized.modules():
        if (module is optimized or _may_convolve(module)) and not isinstance(module, torch.jit.ScriptModule):
            CapturedCall(module, troubles, OwnCode(freeze))
    return optimized
