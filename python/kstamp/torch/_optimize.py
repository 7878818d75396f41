"""`optimize`: a copy of a model whose calls go through the `torch.compile` back end."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def _copy(model: Model) -> Model:
    """A deep copy, but for the hooks, which may report to objects of the caller's."""
    memo: dict[int, Any] = {}
    modules = {id(module): module for module in model.modules()}
    for module in modules.values():
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            if id(getattr(hook, "__self__", hook)) not in modules:
                memo[id(hook)] = hook
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # As weight_norm leaves; deepcopy refuses it.
                memo[id(value)] = value.detach().clone()
    return copy.deepcopy(model, memo)


def _may_convolve(module: nn.Module) -> bool:
    return any(tensor.dim() > 2 for tensor in (*module.parameters(), *module.buffers()))


def optimize(model: Model) -> Model:
    """A copy of `model` for inference, whose convolutions are kstamp's.

    Each runs as one kernel with the batch-norm, residual and activation that follow it. The first call on new
    shapes captures the model and compiles the kernels in parallel. Call `eval()` first.
    """
    from kstamp.torch._capture import CapturedCall  # noqa: PLC0415 - loading Dynamo takes a second

    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize takes a torch.nn.Module, but got {type(model).__name__}")
    with torch.inference_mode(False):
        optimized = _copy(model)
        for parameter in optimized.parameters():
            parameter.requires_grad = False
    # Submodules too, since methods such as `generate` and `decode` call them with no call of the model.
    warned: set[str] = set()
    for module in optimized.modules():
        if (module is optimized or _may_convolve(module)) and not isinstance(module, torch.jit.ScriptModule):
            CapturedCall(module, warned)
    return optimized
