"""Calling a module through Dynamo, so that no failure to capture it changes what the call does."""

import functools
import itertools
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.eval_frame import reset_code, set_code_exec_strategy
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy
from torch.overrides import TorchFunctionMode

from kstamp.torch._backend import compile_graph
from kstamp.torch._drop_ins import DROP_INS
from kstamp.torch._dynamo import exact_capture
from kstamp.torch._launch import DEVICE, FLOATS
from kstamp.torch._op import is_eager, is_transformed
from kstamp.torch._report import ConvolutionRun, GraphRun, PlainRun, current, new_call, record
from kstamp.torch._tensor_guards import WeightsChanged, repeatable_code

_MOST_STARTS = 16
_serials = itertools.count()


class Troubles:
    """What has gone wrong for one optimized model, whose modules share this. A copy starts afresh."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self.uncapturable: set[types.CodeType] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Troubles, ()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"kstamp: {message}", stacklevel=1)


class _ThreadState(threading.local):
    troubles = Troubles()
    """Those of the model that is being called."""
    failures: dict[types.CodeType, Exception] | None = None
    """The functions at which Dynamo has failed in the innermost call of an optimized module."""


_thread = _ThreadState()


def _note_plain_run(reason: str) -> None:
    if current.runs is not None and current.module is not None:
        current.runs.append(PlainRun(current.module, reason))


def _call_whole(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo takes this into its graph, or else leaves it to Python."""
    if not torch.compiler.is_dynamo_compiling():
        _note_plain_run(
            "it is not one graph, for a graph break or the recompile limit; the rest runs as Python"
        )
    return module._call_impl(*args, **kwargs)


def _call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _call_whole(module, args, kwargs)


class _FrameCompiler:
    """Dynamo's callback for a Python frame that has no compiled code yet."""

    def __init__(self, convert: Callable[..., ConvertFrameReturn]) -> None:
        self._torchdynamo_orig_backend = convert  # By which Dynamo finds the code that it compiled before.

    def __call__(self, frame: Any, *rest: Any) -> ConvertFrameReturn:
        run_as_python = ConvertFrameReturn(apply_to_code=False)
        if _thread.failures is None or frame.f_code in _thread.troubles.uncapturable:
            return run_as_python
        # Dynamo would initialise a lazy module, and then undo the draws from the random generator.
        module = current.module() if current.module else None
        if module is not None and any(map(nn.parameter.is_lazy, module.parameters())):
            return run_as_python
        try:
            with exact_capture():
                result = self._torchdynamo_orig_backend(frame, *rest)
        except Exception as error:
            _thread.failures[frame.f_code] = error
            return run_as_python
        if result.frame_exec_strategy.cur_action == FrameAction.RUN_ONLY:
            _thread.troubles.warn_once(
                "a part of the model has reached torch._dynamo.config.recompile_limit, so new kinds of call "
                'run it in PyTorch. TORCH_LOGS="recompiles" shows what keeps changing.'
            )
        return result


@functools.cache
def _dynamo(freezes: bool) -> Any:
    options = {"freeze": freezes, "inductor": False}
    context = torch._dynamo.optimize(functools.partial(compile_graph, options=options))
    if hasattr(context, "callback"):  # It has none where the user has switched Dynamo off.
        context.callback = _FrameCompiler(context.callback)
    return context


class OwnCode:
    """`_call`, compiled for one module and its replicas. A copy starts afresh.

    Dynamo keeps graphs, counts recompiles and learns which sizes vary by code object and name.
    """

    def __init__(self, freezes: bool) -> None:
        self._freezes = freezes

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnCode, (self._freezes,)

    @functools.cached_property
    def call(self) -> Callable[..., Any]:
        code = _call.__code__.replace(co_name=f"call_{next(_serials)}")
        weakref.finalize(self, reset_code, code).atexit = False  # Its graphs and guards would keep it alive.
        repeatable_code.add(code)
        compiled: Callable[..., Any] = _dynamo(self._freezes)(types.FunctionType(code, globals()))
        return compiled


class _SwapsConvolutions(TorchFunctionMode):  # type: ignore[misc]
    """For a call of a plain convolution module, which has nothing to fuse and may have any hooks."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._module = module

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in DROP_INS and len(args) > 2 and all(_kernels_can_read(tensor) for tensor in args[:2]):
            function = DROP_INS[function]
            steps = ("bias",) * (args[2] is not None)
            weight = weakref.ref(next(self._module.parameters(), args[1]))
            record(GraphRun([ConvolutionRun("", steps)], [weight], []), None)
        return function(*args, **(kwargs or {}))


def _kernels_can_read(tensor: Tensor) -> bool:
    is_plain = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ and tensor.layout == torch.strided
    return is_plain and tensor.device.type == DEVICE and tensor.dtype in FLOATS


def _has_own_weight_on_gpu(module: nn.Module) -> bool:
    return any(weight is not None and weight.device.type == DEVICE for weight in module._parameters.values())


class CapturedCall:
    """A module's `_compiled_call_impl`, as `Module.compile` sets one: what calling the module runs."""

    def __init__(self, module: nn.Module | None, troubles: Troubles, code: OwnCode) -> None:
        self._troubles = troubles
        self._code = code
        self._module: Callable[[], Any] = type(None)
        self._on_gpu: Callable[[], Any] = type(None)
        """The module inside that last had a weight there, which spares the next call a search."""
        if module is not None:
            self._module = weakref.ref(module)  # So that dropping a model frees its memory at once.
            # A copy of a module drops the first, but copies the second, and so gets a call of its own.
            vars(module).update(_compiled_call_impl=self, _kstamp_call=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return CapturedCall, (self._module(), self._troubles, self._code)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if torch.compiler.is_dynamo_compiling():
            return module._call_impl(*args, **kwargs)
        # `DataParallel` copies a module's attributes into another, so only the caller says whose call it is.
        if (caller := sys._getframe(1).f_locals.get("self")) is not module and isinstance(caller, nn.Module):
            _bind_calls(caller)
            return caller(*args, **kwargs)

        outer = current.module, current.runs, _thread.troubles, _thread.failures
        current.module, _thread.troubles, _thread.failures = weakref.ref(module), self._troubles, {}
        current.runs = new_call(id(module)) if current.runs is None else current.runs
        try:
            output = self._run(module, args, kwargs)
            # Where the call raises, the fault was the caller's and not Dynamo's.
            for code, error in _thread.failures.items():
                self._troubles.uncapturable.add(code)
                summary = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
                self._troubles.warn_once(
                    f"Dynamo failed at a part of the model, which runs in PyTorch: {summary}"
                )
            return output
        finally:
            current.module, current.runs, _thread.troubles, _thread.failures = outer

    def _run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if reason := self._why_not_captured(module):
            _note_plain_run(reason)
            return module._call_impl(*args, **kwargs)
        if getattr(module.forward, "__module__", None) == nn.Conv2d.__module__:
            with _SwapsConvolutions(module):
                return module._call_impl(*args, **kwargs)
        runs = [] if current.runs is None else current.runs
        earlier = len(runs)
        for _ in range(_MOST_STARTS):
            try:
                return self._code.call(module, args, kwargs)
            except WeightsChanged:  # That graph's guard now fails.
                del runs[earlier:]
        _note_plain_run("its weights keep changing")
        return module._call_impl(*args, **kwargs)

    def _why_not_captured(self, module: nn.Module) -> str | None:
        if not is_eager() or is_transformed() or torch.fx._symbolic_trace.is_fx_symbolic_tracing():
            return "a tracer, a dispatch mode or a transform is following the call"
        if module.training:
            self._troubles.warn_once("a module in training mode runs in PyTorch. Call eval() to infer.")
            return "it is in training mode"
        if (known := self._on_gpu()) is not None and _has_own_weight_on_gpu(known):
            return None
        if (found := next(filter(_has_own_weight_on_gpu, module.modules()), None)) is not None:
            self._on_gpu = weakref.ref(found)
        elif next(module.parameters(), None) is not None:
            self._troubles.warn_once("a module that is not on a GPU runs in PyTorch")
            return "it is not on a GPU"
        return None


def _bind_calls(model: nn.Module) -> None:
    """Gives each module that holds another's call one of its own."""
    for module in model.modules():
        call = vars(module).get("_compiled_call_impl")
        if isinstance(call, CapturedCall) and call._module() is not module:
            CapturedCall(module, call._troubles, call._code)


# Dynamo looks at every frame that plain Python inside a captured call enters. These are not for it.
for _function in (CapturedCall.__call__, _note_plain_run):
    set_code_exec_strategy(_function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
set_code_exec_strategy(_call_whole.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.DEFAULT))
