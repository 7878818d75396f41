"""`fusions` and `explain`: what a model's latest calls really ran."""

import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

Steps = tuple[str, ...] | None

_MOST_CALLS = 4096


class LeftOp(NamedTuple):
    """An op that stayed with PyTorch."""

    module: str
    """The path to the module that called it, from the one whose call was captured."""
    name: str
    reason: str


class ConvolutionRun(NamedTuple):
    module: str
    steps: Steps


@dataclass
class GraphRun:
    """One run of a captured graph."""

    convolutions: Sequence[ConvolutionRun]
    weights: Sequence[weakref.ref[Tensor]]
    """Where each convolution's weight came from. Graphs serve many models, so these say whose run it was."""
    left: Sequence[LeftOp]
    module: weakref.ref[nn.Module] | None = None
    """The innermost optimized module that was being called."""


class PlainRun(NamedTuple):
    """A call of an optimized module that ran as plain Python. Its submodules may still be captured."""

    module: weakref.ref[nn.Module]
    reason: str


class _ThreadState(threading.local):
    module: weakref.ref[nn.Module] | None = None
    runs: list[GraphRun | PlainRun] | None = None
    """Those of the outermost call of an optimized module."""


current = _ThreadState()
_calls: dict[Hashable, list[GraphRun | PlainRun]] = {}
"""The runs of the latest call of each optimized module, and of each other graph and model. Oldest first."""
_calls_lock = threading.Lock()


def new_call(caller: Hashable) -> list[GraphRun | PlainRun]:
    """Forgets the caller's last call, and gives the list for the runs of this one."""
    runs: list[GraphRun | PlainRun] = []
    with _calls_lock:
        _calls.pop(caller, None)
        _calls[caller] = runs
        if len(_calls) > _MOST_CALLS:
            del _calls[next(iter(_calls))]
    return runs


def record(run: GraphRun, caller: Hashable) -> None:
    """`caller` stands for the call where no optimized module has begun one, as under `torch.compile`."""
    run.module = current.module
    (new_call(caller) if current.runs is None else current.runs).append(run)


class _Names:
    """What a model calls its modules and its tensors."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"the model must be a torch.nn.Module, but is of type {type(model).__name__}")
        model = vars(model)["_modules"].get("_orig_mod", model)  # As torch.compile wraps it.
        self.modules = {id(module): name for name, module in model.named_modules()}
        self.convolutions = {
            name: module
            for name, module in model.named_modules()
            if isinstance(module, nn.modules.conv._ConvNd)
        }
        self.tensors = {id(t): [name] for name, t in (*model.named_parameters(), *model.named_buffers())}
        """A convolution's tensors go by its name. Several may share one."""
        owners: dict[int, list[str]] = {}
        for name, module in self.convolutions.items():
            for tensor in (*module.parameters(), *module.buffers()):
                owners.setdefault(id(tensor), []).append(name)
        self.tensors |= owners

    def runs(self) -> Iterator[tuple[str, GraphRun | PlainRun]]:
        """The model's, oldest first, each with the name of its module."""
        with _calls_lock:
            runs = [run for call in _calls.values() for run in call]
        for run in runs:
            name = self.modules.get(id(run.module())) if run.module else None
            if name is not None or (
                isinstance(run, GraphRun) and any(id(w()) in self.tensors for w in run.weights)
            ):
                yield name or "", run


def _is_within(name: str, module: str) -> bool:
    return not module or f"{name}.".startswith(f"{module}.")


def fusions(model: nn.Module) -> dict[str, Steps]:
    """For each convolution, its kernel's steps in the latest call. None: no kernel of kstamp's ran it.

    A convolution goes by the name of its module, and one that has no module by that of its weight.
    """
    names = _Names(model)
    found: dict[str, Steps] = dict.fromkeys(names.convolutions)
    for module, run in names.runs():
        if isinstance(run, PlainRun):
            found |= {name: None for name in found if _is_within(name, module)}
            continue
        # Backwards, so that a module that is called twice reports its first call.
        for weight, (path, steps) in reversed(list(zip(run.weights, run.convolutions, strict=False))):
            if owners := names.tensors.get(id(weight())):
                found[next((name for name in owners if f".{name}".endswith(f".{path}")), owners[0])] = steps
    return found


def explain(model: nn.Module) -> str:
    """A line for each op that stayed with PyTorch in the model's latest calls, with the reason."""
    lines: list[str] = []
    runs = list(_Names(model).runs())
    for module, run in runs:
        left = [LeftOp("", "forward", run.reason)] if isinstance(run, PlainRun) else run.left
        for op in left:
            path = ".".join(filter(None, (module, op.module))) or type(model).__name__
            lines.append(f"{path}: {op.name}: {op.reason}")
    return "\n".join(dict.fromkeys(lines)) if runs else "The model has not run through kstamp yet."
