"""The settings and guards without which Dynamo would let a compiled model differ from the plain one."""

import functools
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch import SymFloat, fx
from torch._dynamo import callback_handler, config
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.exc import unimplemented
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import NumpyVariable, UserDefinedObjectVariable
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.functions import WrapperUserFunctionVariable
from torch._dynamo.variables.higher_order_ops import AutogradFunctionApplyVariable

from kstamp.torch._aten import name_of
from kstamp.torch._module_guards import exact_skipping

_SETTINGS = {
    # It would overlook a hook that is added later, and a parameter's new type or `requires_grad`.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    # It would draw NumPy's random numbers from PyTorch's generator.
    "use_numpy_random_stream": True,
    # It would turn a failed `assert` into another type of error, which on a GPU ends the context.
    "rewrite_assert_with_torch_assert": False,
    # Its profiler mark around the reading of the weights takes a twentieth of a call.
    "record_runtime_overhead": False,
}
# Dynamo's versions of these NumPy functions return an axis too many.
_QUANTILES = ("median", "quantile", "percentile")


def _break_the_graph(*_: Any) -> None:
    explanation = "A captured autograd.Function has a wrong double backward."
    unimplemented(gb_type="autograd.Function under kstamp", context="", explanation=explanation, hints=[])


def _wrap_float(builder: VariableBuilder, value: float, wrap: Any = VariableBuilder.wrap_symfloat) -> Any:
    """Kernels compile floats in, so even with `dynamic=True` one is constant until it changes."""
    with config.patch(assume_static_by_default=True):
        return wrap(builder, value)


def _call_wrapped(
    wrapper: WrapperUserFunctionVariable,
    *arguments: Any,
    call: Any = WrapperUserFunctionVariable.call_function,
) -> Any:
    """Dynamo traces through `lru_cache`, and so would make a cached tensor anew in every call."""
    result = call(wrapper, *arguments)
    is_pytorchs = str(getattr(wrapper.wrapper_obj, "__module__", "")).partition(".")[0] == "torch"
    if hasattr(wrapper.wrapper_obj, "cache_info") and not is_pytorchs and not result.is_python_constant():
        unimplemented(gb_type="lru_cache under kstamp", context="", explanation="It keeps state.", hints=[])
    return result


def _call_numpy(function: NumpyVariable, *arguments: Any, call: Any = NumpyVariable.call_function) -> Any:
    if getattr(function.value, "__name__", None) in _QUANTILES:
        unimplemented(gb_type="quantile under kstamp", context="", explanation="Its shape differs.", hints=[])
    return call(function, *arguments)


def _zeros_in(value: object) -> list[str]:
    """The float zeros of a constant, with their signs."""
    if isinstance(value, tuple | list):
        return [zero for item in value for zero in _zeros_in(item)]
    return [repr(value)] if isinstance(value, float) and value == 0 else []


@functools.wraps(GuardBuilder.EQUALS_MATCH)
def _guard_equality(
    builder: GuardBuilder, guard: Any, *hint: Any, add: Any = GuardBuilder.EQUALS_MATCH, **named: Any
) -> None:
    """0.0 equals -0.0, but a graph that holds one is wrong for the other."""
    add(builder, guard, *hint, **named)
    if zeros := _zeros_in(builder.get(guard)):
        builder.get_guard_manager(guard).add_lambda_guard(
            lambda value: _zeros_in(value) == zeros, ["zeros keep their signs"], None
        )


def is_captured_otherwise(node: fx.Node) -> bool:
    """Whether a graph with this node may be another under `exact_capture`."""
    is_float = isinstance(node.meta.get("example_value"), SymFloat)
    is_quantile = name_of(node) in (f"wrapped_{name}" for name in _QUANTILES)
    return is_float or is_quantile or name_of(node) in ("autograd_function_apply", "_assert_async")


@contextmanager
def exact_capture() -> Iterator[None]:
    # The settings are the whole process's, so no other thread may compile meanwhile.
    with (
        compile_lock,
        config.patch(_SETTINGS),
        exact_skipping(),
        mock.patch.object(AutogradFunctionApplyVariable, "call_function", _break_the_graph),
        mock.patch.object(VariableBuilder, "wrap_symfloat", _wrap_float),
        mock.patch.object(WrapperUserFunctionVariable, "call_function", _call_wrapped),
        mock.patch.object(NumpyVariable, "call_function", _call_numpy),
        mock.patch.object(GuardBuilder, "EQUALS_MATCH", _guard_equality),
    ):
        yield


def finish_capture_exactly() -> bool:
    """For a back end, after which Dynamo builds the guards. False if the capture was exact from its start."""
    if AutogradFunctionApplyVariable.call_function is _break_the_graph:
        return False
    settings = ExitStack()
    settings.enter_context(exact_capture())

    def restore(_: object) -> None:
        callback_handler.remove_end_callback(restore)
        settings.close()

    callback_handler.register_end_callback(restore)
    return True


def _order_of(table: OrderedDict[Any, Any]) -> list[int]:
    places = {id(key): place for place, key in enumerate(dict.keys(table))}
    return [places[id(key)] for key in OrderedDict.keys(table)]


def guard_orders() -> None:
    """Dynamo guards the order in which keys were added, and so overlooks `move_to_end`."""
    sources = InstructionTranslator.current_tx().output.guard_on_key_order

    def add_guard(builder: Any, guard: Any) -> None:
        names = _get_closure_vars() | {"___order_of": _order_of}
        checks = [
            f"___order_of({source.name}) == {_order_of(table)}"
            for source in sources
            if isinstance(table := builder.get(source), OrderedDict) and len(table) > 1
        ]
        if checks:
            builder.add_python_lambda_leaf_guard_to_root(checks, ["no OrderedDict has a new order"], names)

    install_guard(GlobalStateSource().make_guard(add_guard))


def guard_environment() -> None:
    """Dynamo takes environment variables for constants. If it read one, any change recaptures."""
    variables = InstructionTranslator.current_tx().output.side_effects.id_to_variable.values()

    def add_guard(builder: Any, guard: Any) -> None:
        now = vars(os.environ)["_data"]  # Decoding it would take longer than a small model's call.
        then = dict(now)
        builder.guard_manager.root.add_lambda_guard(
            lambda _: now == then, ["the environment is the same"], None
        )

    if any(isinstance(v, UserDefinedObjectVariable) and v.value is os.environ for v in variables):
        install_guard(GlobalStateSource().make_guard(add_guard))
