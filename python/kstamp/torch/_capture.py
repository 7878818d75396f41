"""Calling a module through Dynamo, so that no failure to capture it changes what the call does."""

import functools
import itertools
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._dynamo import config
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy
from torch._dynamo.utils import ExactWeakKeyDictionary

from kstamp.torch._backend import STRICT_GUARDS, compile_graph
from kstamp.torch._launch import DEVICE
from kstamp.torch._op import is_eager, is_transformed
from kstamp.torch._report import PlainRun, current, new_call

# Dynamo would run NumPy's functions as PyTorch's, whose random numbers and types differ.
_SETTINGS = STRICT_GUARDS | {"trace_numpy": False}
_MOST_FAILURES = 3
_serials = itertools.count()


def _note_plain_run(reason: str) -> None:
    if current.runs is not None and current.module is not None:
        current.runs.append(PlainRun(current.module, reason))


def _call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        _note_plain_run("Dynamo could not capture it, or has reached its recompile limit")
    return module._call_impl(*args, **kwargs)


def _warn_once(message: str) -> None:
    """Once for each optimized model."""
    warned = current.module()._compiled_call_impl.warned
    if message not in warned:
        warned.add(message)
        warnings.warn(f"kstamp: {message}", stacklevel=1)


class _FrameCompiler:
    """Dynamo's callback for a Python frame that has no compiled code yet, with kstamp's settings."""

    def __init__(self, convert: Callable[..., ConvertFrameReturn]) -> None:
        self._torchdynamo_orig_backend = convert  # By which Dynamo finds the code that it compiled before.
        self._failures = ExactWeakKeyDictionary()

    def __call__(self, frame: Any, *rest: Any) -> ConvertFrameReturn:
        try:
            with compile_lock, config.patch(_SETTINGS):  # The settings are the process's.
                result = self._torchdynamo_orig_backend(frame, *rest)
        except Exception as error:
            # Mostly the call itself is wrong, and now raises PyTorch's own error. So the next gets a new try.
            failures = self._failures[frame.f_code] = self._failures.get(frame.f_code, 0) + 1
            summary = str(error).strip().partition("\n")[0]
            _warn_once(f"Dynamo cannot capture a part of the model, so that runs in PyTorch: {summary}")
            return ConvertFrameReturn(apply_to_code=failures >= _MOST_FAILURES)
        if result.frame_exec_strategy.cur_action == FrameAction.RUN_ONLY:
            _warn_once(
                "a part of the model has reached torch._dynamo.config.recompile_limit, so new kinds of call "
                'run it in PyTorch. TORCH_LOGS="recompiles" shows what keeps changing.'
            )
        return result


@functools.cache
def _dynamo() -> Any:
    context = torch._dynamo.optimize(compile_graph)
    if hasattr(context, "callback"):  # It has none where the user has switched Dynamo off.
        context.callback = _FrameCompiler(context.callback)
    return context


def _compiled_call(module: nn.Module) -> Callable[..., Any]:
    """Dynamo keeps graphs, counts recompiles and learns which sizes vary by code object and name."""
    name = f"{type(module).__name__}_{next(_serials)}"
    compiled: Callable[..., Any] = _dynamo()(
        types.FunctionType(_call.__code__.replace(co_name=name), globals())
    )
    return compiled


class CapturedCall:
    """A module's `_compiled_call_impl`, as `Module.compile` sets one: what calling the module runs."""

    def __init__(
        self, module: nn.Module, warned: set[str], compiled: Callable[..., Any] | None = None
    ) -> None:
        # Weak, so that dropping a model frees its memory at once.
        self.module = weakref.ref(module)
        self.warned = warned
        self._compiled = compiled
        # A copy of a module drops the first, but copies the second, and so gets a call of its own.
        vars(module).update(_compiled_call_impl=self, _replicate_for_data_parallel=self.replicate)

    def __reduce__(self) -> tuple[Any, ...]:
        return CapturedCall, (self.module(), self.warned)

    def replicate(self) -> nn.Module:
        """`DataParallel` copies a module's attributes, so its replica would call the original."""
        module = self.module()
        replica = type(module)._replicate_for_data_parallel(module)
        CapturedCall(replica, self.warned, self._compiled_call(module))
        return replica

    def _compiled_call(self, module: nn.Module) -> Callable[..., Any]:
        self._compiled = self._compiled or _compiled_call(module)
        return self._compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if torch.compiler.is_compiling():
            return module._call_impl(*args, **kwargs)
        outer_module, outer_runs = current.module, current.runs
        current.module = self.module
        current.runs = new_call(id(module)) if outer_runs is None else outer_runs
        try:
            if reason := _why_not_captured(module):
                _note_plain_run(reason)
                return module._call_impl(*args, **kwargs)
            return self._compiled_call(module)(module, args, kwargs)
        finally:
            current.module, current.runs = outer_module, outer_runs


def _why_not_captured(module: nn.Module) -> str | None:
    if not is_eager() or is_transformed() or torch.fx._symbolic_trace.is_fx_symbolic_tracing():
        return "a tracer, a dispatch mode or a transform is following the call"
    if module.training:
        _warn_once("a module in training mode runs in PyTorch. Call eval() to infer.")
        return "it is in training mode"
    has_parameters = False
    for parameter in module.parameters():
        if parameter.device.type == DEVICE:
            return None
        has_parameters = True
    if has_parameters:
        _warn_once("a module that is not on a GPU runs in PyTorch")
        return "it is not on a GPU"
    return None


# Dynamo looks at every frame that plain Python inside a captured call enters. These are not for it.
for _function in (CapturedCall.__call__, _note_plain_run):
    set_code_exec_strategy(_function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
