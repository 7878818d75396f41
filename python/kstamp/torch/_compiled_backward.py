"""Mends the two ways in which the gradients of AOTAutograd's one node differ from the plain model's.

It has no double backward, and gives zeros where the plain model gives no gradient.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from kstamp.torch._launch import DEVICE
from kstamp.torch._op import Tensors

_NO_DOUBLE_BACKWARD = (
    "kstamp: a backward pass with create_graph=True must run the compiled graph again, but {}. "
    'Pass options={{"inductor": False}} to torch.compile.'
)


@dataclass
class _Forward:
    """One call of the compiled graph."""

    arguments: Sequence[Any]
    versions: list[int]
    results: dict[int, int]
    """For each output of the node, the place of the graph's result, if it is one."""


class CompiledBackward:
    """`as_written` is None for a graph that cannot run twice. `written` has the places of the inputs that the
    graph updates, and `inputs_of_results` those that each result's gradient may reach.
    """

    def __init__(
        self,
        as_written: Callable[..., Any] | None,
        example_inputs: Sequence[Any],
        written: set[int],
        inputs_of_results: list[set[int]],
    ) -> None:
        self._as_written, self._written, self._inputs_of_results = as_written, written, inputs_of_results
        tensors = {place: value for place, value in enumerate(example_inputs) if isinstance(value, Tensor)}
        self._leaves = [place for place, tensor in tensors.items() if tensor.requires_grad]
        self._watched = [p for p, tensor in tensors.items() if p not in written and not tensor.is_inference()]
        self._autocast = functools.partial(
            torch.autocast, DEVICE, torch.get_autocast_dtype(DEVICE), torch.is_autocast_enabled(DEVICE), False
        )

    def follow(self, compiled: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Calls the compiled graph, and hooks its node."""
        first_number = torch.autograd._get_sequence_nr()
        results = compiled(*arguments)
        node, places = None, {}
        for place, result in enumerate(results):
            if isinstance(result, Tensor):
                if _is_compiled(result.grad_fn, first_number):
                    node, places[result.output_nr] = result.grad_fn, place
                elif result._is_view() and _is_compiled(result._base.grad_fn, first_number):
                    node = result._base.grad_fn
        if node is not None:
            forward = _Forward(arguments, self._versions(arguments), places)
            node.register_hook(functools.partial(self._mend, forward))
        return results

    def _versions(self, arguments: Sequence[Any]) -> list[int]:
        return [arguments[place]._version for place in self._watched]

    def _mend(self, forward: _Forward, of_inputs: Tensors, of_outputs: Tensors) -> Tensors | None:
        given: dict[Any, Tensor] = {
            forward.results.get(n): each for n, each in enumerate(of_outputs) if each is not None
        }
        by_place = None
        if torch.is_grad_enabled():
            by_place = self._differentiable_gradients(forward, given)
        elif len(given) < len(forward.results) and None not in given:
            reached = set().union(*(self._inputs_of_results[place] for place in given))
            by_place = {place: None for place in self._leaves if place not in reached}
        mended = _replaced(of_inputs, by_place, forward.arguments) if by_place else None
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            forward.arguments = ()  # As autograd frees the saved tensors.
        return mended

    def _differentiable_gradients(self, forward: _Forward, given: dict[Any, Tensor]) -> dict[int, Any]:
        if self._as_written is None:
            raise RuntimeError(_NO_DOUBLE_BACKWARD.format("it draws random numbers or has side effects"))
        if None in given:
            raise RuntimeError(_NO_DOUBLE_BACKWARD.format("some of its results share their memory"))
        if self._versions(forward.arguments) != forward.versions:
            raise RuntimeError(_NO_DOUBLE_BACKWARD.format("one of its inputs has since changed in place"))
        arguments = list(forward.arguments)
        for place in self._written:
            arguments[place] = arguments[place].clone()
        # The gradient stops at these views, so it runs no hook of an input, and no path is counted twice.
        for place in self._leaves:
            arguments[place] = arguments[place].view_as(arguments[place])
        with self._autocast():
            results = self._as_written(*arguments)
        gradients = torch.autograd.grad(
            [results[place] for place in given],
            [arguments[place] for place in self._leaves],
            list(given.values()),
            create_graph=True,
            allow_unused=True,
        )
        return dict(zip(self._leaves, gradients, strict=True))


def _is_compiled(node: Any, first_number: int) -> bool:
    """A result that is one of the inputs may come from an earlier graph's node."""
    return type(node).__name__ == "CompiledFunctionBackward" and node._sequence_nr() >= first_number


def _replaced(gradients: Tensors, by_place: dict[int, Any], arguments: Sequence[Any]) -> Tensors:
    """`gradients` are in the order of the running node's edges."""
    inputs = [(arguments[place], new) for place, new in by_place.items()]
    by_edge = {get_gradient_edge(input)[:2]: new for input, new in inputs if input.requires_grad}
    edges = torch._C._current_autograd_node().next_functions
    return tuple(
        None if old is None else by_edge.get(edge, old) for old, edge in zip(gradients, edges, strict=True)
    )
