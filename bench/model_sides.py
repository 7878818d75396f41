"""The ways to run a whole network that bench/models.py compares, and what is measured of each."""

import gc
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config
from torch.utils._pytree import tree_leaves

import kstamp
import kstamp.torch
import timing
from networks import Network

Forward = Callable[[Tensor], Any]


class OnnxRun:
    """The exported f32 model, converted by kstamp, on tensors that stay where they are."""

    def __init__(self, network: Network, model: nn.Module, x: Tensor) -> None:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network.export(model, Path(folder, "model.onnx"), dynamo=False)
            loaded = kstamp.Network.from_onnx(Path(folder, "model.onnx"), sizes={"batch": len(x)})
        self.plan = kstamp.Runtime().select(loaded, dtype="f16", channels_last=x.dim() == 4)
        memory = partial(x.new_empty, dtype=torch.uint8)
        self._ready = self.plan.prepare(memory(self.plan.prepared_size))
        self._workspace = memory(self.plan.workspace_size)
        self._outputs = {a.name: x.new_empty_strided(a.shape, a.strides) for a in self.plan.arguments[1:]}

    def __call__(self, x: Tensor) -> list[Tensor]:
        self._ready.run({"x": x} | self._outputs, workspace=self._workspace)
        return list(self._outputs.values())


def compile_frozen(model: nn.Module, mode: str | None) -> Forward:
    config.freezing = True  # It is read while Dynamo traces, so it cannot be one of `options`.
    compiled: Forward = torch.compile(model, mode=mode, dynamic=False)
    return compiled


SIDES: dict[str, Callable[[nn.Module], Forward] | None] = {
    "kstamp": kstamp.torch.optimize,
    "frozen": partial(kstamp.torch.optimize, freeze=True),
    "onnx": None,
    "eager": lambda model: model,
    "compile": partial(compile_frozen, mode=None),
    "max-autotune": partial(compile_frozen, mode="max-autotune-no-cudagraphs"),
    "reduce-overhead": partial(compile_frozen, mode="reduce-overhead"),
}
OURS = ("kstamp", "frozen", "onnx")


def flat(outputs: object) -> Tensor:
    return torch.cat([tensor.float().flatten() for tensor in tree_leaves(outputs)])


def plain_microseconds(call: Callable[[], object], rounds: int = 5, seconds: float = 0.02) -> float:
    """Of calls in a loop, with no graph of the caller's: the longer of the host's time and the GPU's."""
    times, count = [], 4
    for _ in range(1 + rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / count)
        count = max(2, round(seconds / times[-1]))
    return statistics.median(times[1:]) * 1e6


class Side:
    """One way to run one network."""

    def __init__(self, network: Network, batch: int, name: str) -> None:
        self._network, self._name = network, name
        self._model = network.build("cuda")
        x = network.example(batch, "cuda").half()
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            self._wanted = flat(self._model(x.float())).cpu()
        self._x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
        self.figures: dict[str, Any] = {}
        torch.cuda.empty_cache()

    def compile(self) -> None:
        torch.backends.cudnn.benchmark = True
        model, self._model = self._model, None
        prepare = SIDES[self._name]
        if prepare:
            model.to(torch.float16, memory_format=torch.channels_last)
        start = time.perf_counter()
        self._forward = prepare(model) if prepare else OnnxRun(self._network, model, self._x)
        output = flat(self._forward(self._x)).cpu()
        self.figures["first_call_seconds"] = time.perf_counter() - start
        self.figures["error"] = float((output - self._wanted).norm() / self._wanted.norm())
        if self._name == "kstamp":
            self.figures["left_to_pytorch"] = kstamp.torch.explain(self._forward).splitlines()
        torch.cuda.empty_cache()

    def measure(self, with_launches: bool) -> None:
        """It needs the GPU and a core to itself."""
        call = partial(self._forward, self._x)
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        self.figures["plain_microseconds"] = plain_microseconds(call)
        self.figures["peak_bytes"] = torch.cuda.max_memory_allocated()
        if self._name != "reduce-overhead":  # It has graphs of its own, and cannot be captured.
            self.figures["microseconds"] = timing.time_calls([lambda: tree_leaves(call())])
        if with_launches and isinstance(self._forward, OnnxRun):
            plan = self._forward.plan
            self.figures["launches"] = [
                {"row": launch.plan.problem, "strategy": launch.plan.strategy, "tile": launch.plan.tile}
                | vars(each)
                for launch, each in zip(plan.launches, plan.measure_launches(), strict=True)
                if not launch.prepares
            ]
