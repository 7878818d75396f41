"""Whole networks: read from ONNX or built node by node, and their plans."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from kstamp import _core
from kstamp._dlpack import Tensor, refuse_negated, stream_handle
from kstamp._error import Error
from kstamp._plan import Argument, CheckResult, Plan, Timing
from kstamp._rows import to_text

HostArrays = Mapping[str, Any]
"""Arrays in the host's memory by name, such as NumPy's."""


class NetworkOptions(TypedDict, total=False):
    dtype: Any
    math: str
    channels_last: bool
    tensors: Mapping[str, Mapping[str, Any]]
    max_workspace: int | None
    deterministic: bool


def _plain(value: Any) -> Any:
    """With Python's own numbers and lists, and kstamp's name of an element type."""
    return json.loads(to_text({"": value}))[""]


class Network:
    """Values have names, and nodes are ONNX operators of the newest opset. A failed call changes nothing."""

    def __init__(self) -> None:
        self._network = _core.Network()

    @classmethod
    def from_onnx(
        cls,
        path: str | os.PathLike[str],
        *,
        sizes: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> "Network":
        """`sizes` sets symbolic sizes, as whole `shapes` of inputs do. `outputs` replace the model's own."""
        network = cls()
        options = to_text({"sizes": sizes, "shapes": shapes, "outputs": outputs})
        network._network = _core.Network.from_onnx(os.fspath(path), options)
        return network

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        """The first extent of the first input is the batch."""
        self._network.input(name, _plain(dtype), _plain(shape))
        return name

    def weight(self, name: str, array: Any) -> str:
        """Copies an array in the host's memory."""
        refuse_negated([(name, array)])
        self._network.weight(name, array)
        return name

    def add(self, op: str, /, *inputs: str, result: str = "", **attributes: Any) -> str:
        """Returns the name of the node's result. An empty input is an optional one that is left out."""
        return self._network.add(op, inputs, _plain(attributes), result)

    def add_with_results(self, op: str, /, *inputs: str, results: Sequence[str], **attributes: Any) -> None:
        """For an operator with several results, such as `Split`."""
        self._network.add_with_results(op, inputs, _plain(attributes), results)

    def output(self, name: str) -> None:
        """Makes a value the next output."""
        self._network.output(name)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._network.shape(name)


@dataclass(frozen=True)
class Launch:
    """One problem of a network."""

    plan: Plan
    nodes: tuple[str, ...]
    prepares: bool
    """It works on weights alone, so it runs in `prepare` and not in `run`."""


def _host_arrays(arrays: HostArrays | None) -> dict[str, Any]:
    refuse_negated((arrays or {}).items())
    return dict(arrays or {})


def _to_array(dtype: str, shape: Sequence[int], data: bytearray) -> Any:
    import numpy  # noqa: PLC0415 - nothing else in the package needs it

    if dtype == "bf16":
        return (numpy.frombuffer(data, "u2").astype("u4") << 16).view("f4").reshape(shape)
    return numpy.frombuffer(data, {"f16": "f2", "f32": "f4"}[dtype]).reshape(shape)


class NetworkPlan:
    """Made by `Runtime.select`. It owns no device memory, and is safe to run from many threads."""

    def __init__(self, plan: _core.NetworkPlan, memory: Tensor | None = None) -> None:
        self._plan = plan
        self._memory = memory
        self.arguments = tuple(Argument(**fields) for fields in plan.arguments())
        """The inputs, then the outputs."""
        self.weights = tuple(Argument(**fields) for fields in plan.weights())
        """Those that `prepare` can replace."""
        self.prepared_size: int = plan.prepared_size
        self.workspace_size: int = plan.workspace_size
        self.arena_bytes: int = plan.arena_bytes
        self.live_bytes: int = plan.live_bytes
        self._names = dict.fromkeys(argument.name for argument in self.arguments).keys()

    @functools.cached_property
    def launches(self) -> tuple[Launch, ...]:
        """In the order in which they run."""
        return tuple(
            Launch(Plan(plan, (self._memory,)), tuple(nodes), prepares)
            for plan, nodes, prepares in self._plan.launches()
        )

    def prepare(self, memory: Tensor | None, weights: HostArrays | None = None) -> "NetworkPlan":
        """Puts the weights into `memory`, and returns the plan that runs with them. It waits for the GPU.

        `memory` is any contiguous tensor of at least `prepared_size` bytes, which the new plan keeps alive.
        `weights` take the place of the network's own.
        """
        return NetworkPlan(self._plan.prepare(memory, _host_arrays(weights)), memory)

    def run(
        self, tensors: Mapping[str, Tensor], *, workspace: Tensor | None = None, stream: object = None
    ) -> None:
        """As `Plan.run`, with inputs and outputs by name. The batch may be smaller than the plan's."""
        if len(self._names) < len(self.arguments):
            name = next(a.name for a in self.arguments if sum(a.name == b.name for b in self.arguments) > 1)
            raise Error(
                f'"{name}" is both an input and an output, so its two tensors cannot be told apart by name. '
                "Leave it out of the outputs, or rename it with an Identity node."
            )
        if tensors.keys() != self._names:
            raise Error(f"the network takes {list(self._names)}, but got {list(tensors)}")
        refuse_negated(tensors.items())
        self._plan.run([tensors[name] for name in self._names], workspace, stream_handle(stream))

    def evaluate(self, inputs: HostArrays | None = None, seed: int = 0) -> dict[str, Any]:
        """The outputs as NumPy arrays, with f32 for bf16. An input that is left out is random."""
        outputs = self._plan.evaluate(_host_arrays(inputs), seed)
        return {name: _to_array(*output) for name, output in outputs.items()}

    def check(self, inputs: HostArrays | None = None, seed: int = 0) -> CheckResult:
        """Compares the outputs with those of the same graph, unfused and run by the f64 reference kernels."""
        return CheckResult(*self._plan.check(_host_arrays(inputs), seed))

    def measure(self, inputs: HostArrays | None = None, seed: int = 0) -> Timing:
        """The median time of a run in a CUDA graph."""
        return Timing(*self._plan.measure(_host_arrays(inputs), seed))

    def measure_launches(self) -> list[Timing]:
        """The time of each of `launches` alone, which is 0 for those that prepare."""
        return [Timing(*timing) for timing in self._plan.measure_launches()]


def select_network(
    runtime: _core.Runtime,
    network: Network,
    max_workspace: int | None = None,
    deterministic: bool = False,
    **options: Any,
) -> NetworkPlan:
    return NetworkPlan(
        _core.NetworkPlan.select(runtime, network._network, to_text(options), max_workspace, deterministic)
    )
