"""What the tests of `optimize` and of the `torch.compile` back end share."""

import contextlib

import pytest
from torch_support import DEVICE, assert_close, kt, nn, torch

NORM, RELU, ADD = "scale_shift", "relu", "residual"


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
def fresh_dynamo():
    """Dynamo counts recompiles by function, and these tests share theirs."""
    torch.compiler.reset()


@contextlib.contextmanager
def pytorch_ops():
    """Gathers the names of the ops that run. Only a real convolution of PyTorch's reaches `_convolution`."""
    names = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        yield names
    names += [event.name.removeprefix("aten::") for event in profile.events()]


def assert_alike(optimized, model, *args, **kwargs):
    for seed in range(2):
        with torch.no_grad():
            torch.manual_seed(seed)
            got = optimized(*args, **kwargs)
            torch.manual_seed(seed)
            wanted = model(*args, **kwargs)
        assert got.dtype == wanted.dtype and got.stride() == wanted.stride()
        assert_close(got, wanted, 2e-5)


def assert_fused(model, x, **steps):
    optimized = kt.optimize(model)
    assert_alike(optimized, model, x)
    assert {name: kt.fusions(optimized)[name] for name in steps} == steps
    return optimized
