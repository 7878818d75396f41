"""Ever new image sizes need a bounded number of plans."""

import json

import pytest
from model_support import NORM, RELU, assert_alike, fresh_dynamo, unsettle  # noqa: F401
from torch_support import (
    ON_GPU,
    F,
    assert_close,
    channels_last,
    exact,
    kstamp,
    kt,
    nn,
    torch,
    uniform,
)  # noqa: F401


@pytest.fixture(autouse=True)
def rows(monkeypatch):
    """The rows of the plans that a test makes. Each layer gets just one size of its own."""
    monkeypatch.setattr(kt._sizes, "MOST_FIXED_SIZES", 1)
    made, select = [], kt._plans._select

    def spy(keys):
        made.extend(json.loads(key.row) for key in keys)
        return select(keys)

    monkeypatch.setattr(kt._plans, "_select", spy)
    return made


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_a_layer_and_its_gradients(layout, rows):
    weight = layout(uniform(6, 3, 3, 3)).requires_grad_()
    for height, width in [(9, 9), (10, 16), (16, 11), (13, 13)]:
        # A slice's strides do not follow from its extents.
        x = layout(uniform(2, 5, height, width))[:, 1:4].requires_grad_()
        output = kt.conv2d(x, weight, stride=2, padding=1)
        wanted = F.conv2d(exact(x), exact(weight), stride=2, padding=1)
        assert_close(output, wanted)
        got = torch.autograd.grad(output.square().mean(), (x, weight))
        for pair in zip(got, torch.autograd.grad(wanted.square().mean(), (x, weight)), strict=True):
            assert_close(*pair)
    assert len(rows) <= 6 and [row["input"] for row in rows if "dynamic" in row] == [[16, 16]] * 3


def test_a_model(rows):
    layers = [
        nn.Conv2d(3, 10, 3, padding=1),
        nn.BatchNorm2d(10),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, ceil_mode=True),
    ]
    model = unsettle(nn.Sequential(*layers, nn.ConvTranspose2d(10, 2, 2, 2)))
    optimized = kt.optimize(model)
    for side in range(19, 32, 1 if ON_GPU else 4):
        assert_alike(optimized, model, uniform(2, 3, side, 50 - side))
    assert kt.fusions(optimized) == {"0": ("bias", NORM, RELU), "4": ("bias",)}
    assert sorted(row["op"] for row in rows if "dynamic" in row) == ["conv", "conv_backward_data", "max_pool"]
    assert len(rows) <= 7


def test_a_size_whose_own_kernel_was_not_warmed_takes_the_dynamic_one(rows, monkeypatch):
    select = kt._plans._select
    missing = kstamp.Error("no cache has it", "not_cached")
    monkeypatch.setattr(
        kt._plans, "_select", lambda keys: select(keys) if "dynamic" in keys[0].row else [missing]
    )
    x, weight = uniform(2, 3, 9, 9), uniform(11, 3, 1, 1)
    assert_close(kt.conv2d(x, weight), F.conv2d(exact(x), exact(weight)))
    assert [row["input"] for row in rows] == [[16, 16]]
