"""What the tests of `optimize` and of the `torch.compile` back end share."""

import contextlib
import json

import pytest
from torch_support import DEVICE, assert_close, kt, nn, torch

NORM, RELU, ADD, EXPR = "scale_shift", "relu", "residual", "expr"


def unsettle(model):
    """New batch-norms are nearly the identity, which would hide a wrong folding."""
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.uniform_(-0.2, 0.2)
            module.running_var.uniform_(0.8, 1.6)
            if module.weight is not None:
                module.weight.data.uniform_(0.6, 1.2)
                module.bias.data.uniform_(-0.2, 0.2)
    return model.to(DEVICE).eval()


class Parts(nn.Module):
    """Its `forward` comes from a subclass that `build` makes."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(4, 4, 1, bias=False), nn.Conv2d(4, 4, 1, bias=False)
        self.bn, self.relu_ = nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.calls = 0


def build(forward, **attributes):
    torch.manual_seed(0)
    model = type("Model", (Parts,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(model, name, value)
    return unsettle(model)


def basic_block(self, x):
    y = self.bn(self.a(x))
    y += self.b(x)
    return self.relu_(y)


def compiled(model, **options):
    from kstamp.torch._backend import compile_graph  # noqa: PLC0415 - loading Dynamo takes a second

    return torch.compile(model, backend=compile_graph, **options)


@pytest.fixture(autouse=True)
def fresh_dynamo(monkeypatch):
    """Dynamo counts recompiles by function, and these tests share theirs."""
    torch.compiler.reset()
    # On the CPU, Inductor would spend most of its time on finding and compiling vector instructions.
    monkeypatch.setattr("torch._inductor.cpu_vec_isa.valid_vec_isa_list", list)


@contextlib.contextmanager
def pytorch_ops():
    """Gathers the names of the ops that run. Only a real convolution of PyTorch's reaches `_convolution`."""
    names = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        yield names
    names += [event.name.removeprefix("aten::") for event in profile.events()]


@contextlib.contextmanager
def launches():
    """Gathers the row of each launch of each part's new plans."""
    from kstamp.torch._part import Part  # noqa: PLC0415 - loading Dynamo takes a second

    rows, translate = [], Part._translate

    def spy(part, sizes, layouts, freezes):
        graph, options = translate(part, sizes, layouts, freezes)
        if learning:
            rows.extend(json.loads(row) for row, _ in graph.schedule(options))
        return graph, options

    def learn(*arguments, learn=Part._learn):
        learning.append(True)
        try:
            return learn(*arguments)
        finally:
            learning.pop()

    learning = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Part, "_translate", spy)
        patch.setattr(Part, "_learn", learn)
        yield rows


def assert_alike(optimized, model, *args, **kwargs):
    for seed in range(2):
        with torch.no_grad():
            torch.manual_seed(seed)
            got = optimized(*args, **kwargs)
            torch.manual_seed(seed)
            wanted = model(*args, **kwargs)
        pairs = zip(got, wanted, strict=True) if isinstance(wanted, list | tuple) else [(got, wanted)]
        for ours, theirs in pairs:
            assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride()), (
                ours.stride(),
                theirs.stride(),
            )
            assert_close(ours, theirs, 2e-5)


def assert_fused(model, x, **steps):
    optimized = kt.optimize(model)
    assert_alike(optimized, model, x)
    fused = {name: kt.fusions(optimized)[name] for name in steps}
    assert fused == steps, f"{fused}\n{kt.explain(optimized)}"
    return optimized
