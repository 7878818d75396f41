"""Noticing a tensor that has changed its type, shape or `requires_grad` in place since its capture.

Dynamo can skip the guards of modules whose dictionaries are unchanged, most of a call's time. It then misses
such a change, so one guard checks all tensors.
"""

import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._C._dynamo.guards import TensorGuards
from torch._dynamo import config
from torch._dynamo.guards import _get_closure_vars, install_guard
from torch._dynamo.source import GlobalStateSource, is_constant_source
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses import FakeTensor

repeatable_code: weakref.WeakSet[CodeType] = weakref.WeakSet()
"""The functions whose callers call them again after `WeightsChanged`."""


class WeightsChanged(Exception):
    """The graph is out of date, and has done nothing yet."""


class DeferredCheck:
    """Of the weights of a part that runs first in its call, which the guard can then leave out.

    The part finds its plan by their types and layouts, so they need a check only in a call of a new kind.
    """

    def __init__(self, placeholders: Sequence[fx.Node]) -> None:
        self.sources = [node.meta["grapharg"].source for node in placeholders]
        self.guards: Any = None
        self.has_failed = False
        """From then on the guard checks them."""

    def verify(self, weights: Sequence[Tensor]) -> None:
        if self.guards is not None and not self.guards.check(*weights):
            self.has_failed = True
            raise WeightsChanged


def may_defer_checks() -> bool:
    """Whether the call that is being captured can start again, and ignores `requires_grad`."""
    output = InstructionTranslator.current_tx().output
    return (
        output.root_tx.f_code in repeatable_code
        and not output.compile_subgraph_reason.graph_break
        and not output.random_calls  # Dynamo draws before it calls the graph.
        and not torch.is_grad_enabled()
        and not any(
            "requires_grad" in code.co_names + code.co_consts for code in output.tracing_context.traced_code
        )
    )


def _fixed(sizes: Sequence[Any]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes]


def _tuple_of(sources: Sequence[Any]) -> str:
    return f"({''.join(f'{source.name}, ' for source in sources)})"


def guard_tensors_at_once(deferred: DeferredCheck | None) -> None:
    tracked = InstructionTranslator.current_tx().output.tracked_fakes
    fakes = {each.source: each.fake for each in tracked if isinstance(each.fake, Tensor)}
    if not fakes or not all(
        type(fake) is FakeTensor and fake.layout == torch.strided and not fake.is_nested
        for fake in fakes.values()
    ):
        return

    def add_guard(builder: Any, guard: Any) -> None:
        def guards_of(sources: Sequence[Any]) -> Any:
            return TensorGuards(
                *map(builder.get, sources),
                dynamic_dims_sizes=[_fixed(fakes[source].shape) for source in sources],
                dynamic_dims_strides=[_fixed(fakes[source].stride()) for source in sources],
            )

        named = (source for source in fakes if not source.is_ephemeral() and not is_constant_source(source))
        by_tensor = {id(builder.get(source)): source for source in named}  # It takes no tensor twice.
        names, checks = dict(_get_closure_vars()), []
        # A part does not ask a subclass whether it is a negated view.
        if deferred and all(
            source in fakes and type(builder.get(source)) in (Tensor, nn.Parameter)
            for source in deferred.sources
        ):
            for source in deferred.sources:
                by_tensor.pop(id(builder.get(source)), None)
            deferred.guards = guards_of(deferred.sources)
            # In a function of its own, or Dynamo would look up their modules whether it runs or not.
            weights = eval(f"lambda L: {_tuple_of(deferred.sources)}", names | {"G": builder.scope["G"]})
            names["___weights_match"] = lambda scope: (
                not deferred.has_failed or deferred.guards.check(*weights(scope))
            )
            checks.append("___weights_match(L)")
        if sources := list(by_tensor.values()):
            names["___tensors_match"] = guards_of(sources).check
            checks.append(f"___tensors_match{_tuple_of(sources)}")
        builder.add_python_lambda_leaf_guard_to_root(checks, ["no tensor changed in place"], names)

    install_guard(GlobalStateSource().make_guard(add_guard))
    config.skip_tensor_guards_with_matching_dict_tags = True  # Until `exact_capture` ends.
