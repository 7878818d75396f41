"""The ways to run a whole network that bench/models.py compares, and what is measured of each."""

import copy
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo import callback_handler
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


def flat(outputs: Any) -> Tensor:
    return torch.cat([tensor.float().flatten() for tensor in tree_leaves(outputs)])


def plain_microseconds(call: Callable[[], object], rounds: int = 5, seconds: float = 0.02) -> float:
    """Of calls in a loop, with no graph of the caller's: the host's time or the GPU's, whichever is longer."""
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
    """Making one compiles. It holds `gpu` whenever it works there, since cuDNN times its engines."""

    def __init__(self, network: Network, batch: int, name: str, gpu: AbstractContextManager[Any]) -> None:
        self._name = name
        with gpu:
            exact = network.build("cuda")
            x = network.example(batch, "cuda").half()
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
                wanted = flat(exact(x.float())).cpu()
        self._x = x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
        torch.backends.cudnn.benchmark = True
        prepare = SIDES[name]
        model = copy.deepcopy(exact).to(torch.float16, memory_format=torch.channels_last)

        start = time.perf_counter()
        self._forward = prepare(model) if prepare else OnnxRun(network, exact, x)
        with ExitStack() as held:
            if name not in OURS:  # PyTorch's first run follows its compile.
                callback_handler.register_end_callback(lambda _: held.enter_context(gpu))
            if name == "eager":
                held.enter_context(gpu)
            output = flat(self._forward(x)).cpu()
        self.figures: dict[str, Any] = {
            "first_call_seconds": time.perf_counter() - start,
            "error": float((output - wanted).norm() / wanted.norm()),
        }
        if name == "kstamp":
            self.figures["left_to_pytorch"] = kstamp.torch.explain(self._forward).splitlines()
        del exact, model
        torch.cuda.empty_cache()

    def measure(self, with_launches: bool) -> None:
        """It needs the GPU and a core to itself."""
        call = partial(self._forward, self._x)
        torch.cuda.reset_peak_memory_stats()
        self.figures["plain_microseconds"] = plain_microseconds(call)
        self.figures["peak_bytes"] = torch.cuda.max_memory_allocated()
        if self._name != "reduce-overhead":  # It has graphs of its own, and cannot be captured.
            self.figures["microseconds"] = timing.time_calls([lambda: tree_leaves(call())])
        if with_launches and isinstance(self._forward, OnnxRun):
            plan = self._forward.plan
            self.figures["launches"] = [
                {"row": launch.plan.problem, "strategy": launch.plan.strategy, "tile": launch.plan.tile} | vars(each)
                for launch, each in zip(plan.launches, plan.measure_launches(), strict=True)
                if not launch.prepares
            ]
