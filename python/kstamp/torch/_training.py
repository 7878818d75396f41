"""Runs a graph that records gradients through Inductor, or says why not."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from torch import fx
from torch._dynamo.exc import RestartAnalysis
from torch.utils._triton import has_triton

from kstamp.torch._aten import Trace
from kstamp.torch._compiled_backward import CompiledBackward
from kstamp.torch._launch import DEVICE
from kstamp.torch._lower import Lowering
from kstamp.torch._op import is_transformed
from kstamp.torch._training_graphs import (
    can_repeat,
    inputs_of_results,
    why_inductor_may_differ,
    written_inputs,
)

IN_INDUCTOR = "a gradient is recorded, so Inductor compiles it"


class InductorLowering(Lowering):
    """Runs Inductor's code. The graph as written serves forward-mode autograd and a double backward."""

    def __init__(self, module: fx.GraphModule, trace: Trace, example_inputs: Sequence[Any]) -> None:
        from kstamp.torch._inductor import compile_with_inductor  # noqa: PLC0415 - Inductor loads slowly

        super().__init__(module, trace, None, False)
        self._as_written, self.forward = self.forward, self._run
        self._backward = CompiledBackward(
            self._as_written if can_repeat(trace) else None,
            example_inputs,
            set(written_inputs(trace).values()),
            inputs_of_results(module.graph, trace),
        )
        self._compiled = compile_with_inductor(module, example_inputs)

    def left(self) -> Iterator[tuple[fx.Node, str]]:
        return ((node, IN_INDUCTOR) for node, _ in super().left())

    def _run(self, *arguments: Any) -> Any:
        if is_transformed():
            return self._as_written(*arguments)
        return self._backward.follow(self._compiled, arguments)


def lower_for_training(
    module: fx.GraphModule, trace: Trace, example_inputs: Sequence[Any], is_forced: bool
) -> InductorLowering | str:
    """A string says why the graph must run as it was written."""
    if is_forced:
        return InductorLowering(module, trace, example_inputs)
    if DEVICE == "cuda" and not has_triton():
        return "Inductor needs Triton"
    if reason := why_inductor_may_differ(module.graph, trace, example_inputs):
        return f'Inductor needs options={{"inductor": True}}, since {reason}'
    try:
        return InductorLowering(module, trace, example_inputs)
    except RestartAnalysis:
        raise
    except Exception as error:  # As where Triton finds no C compiler, or a result has no derivative.
        summary = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
        warnings.warn(f"kstamp: Inductor failed, so the model trains without it: {summary}", stacklevel=1)
        return "Inductor failed"
