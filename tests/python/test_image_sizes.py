"""Ever new image sizes need a bounded number of plans."""

import functools
import json

import pytest
from model_support import (
    NORM,
    RELU,
    assert_alike,
    build,
    fresh_dynamo,  # noqa: F401
    launches,
    unsettle,
)
from torch_support import (
    DEVICE,
    ON_GPU,
    F,
    assert_close,
    channels_last,
    exact,
    exact_f32,  # noqa: F401
    kstamp,
    kt,
    nn,
    torch,
    uniform,
)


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
    kernels = []
    for side in range(20, 32, 1 if ON_GPU else 2):
        with launches() as launched:
            assert_alike(optimized, model, uniform(2, 3, side, 51 - side))
        plans = kt._plans.runtime_of(0).plans(launched)
        kernels.append({plan.source(i) for plan in plans for i in range(len(plan.kernels))})
    assert kt.fusions(optimized) == {"0": ("bias", NORM, RELU), "4": ("bias",)}
    assert {row["op"] for row in rows if "dynamic" in row} == {"conv", "conv_backward_data", "max_pool"}
    # The first size has a graph of its own, and so has each parity of the pool's input.
    assert len(set(map(frozenset, kernels))) <= len(kernels) // 2


def test_batches_share_kernels_and_old_plans_are_dropped(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("kstamp.torch._part"), "MOST_PLANS", 2)
    model = unsettle(
        nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    )
    optimized = kt.optimize(model)
    with launches() as launched:
        for batch in (2, 3, 4, 3, 4, 5, 3):
            assert_alike(optimized, model, uniform(batch, 3, 4, 4))
    assert [row["batch"] for row in launched if row["op"] == "conv"] == [2, 3, 4, 5, 3]
    assert kt.explain(optimized) == "" and not any("dynamic" in row for row in launched)


def test_a_size_at_which_pytorch_rounds_otherwise_runs_there():
    model = build(lambda self, x, size: F.interpolate(self.a(x), size=(size, 2)))
    optimized, reasons = kt.optimize(model), set()
    for source, target in [(3, 7), (4, 9), (14, 46), (5, 11)]:
        assert_alike(optimized, model, uniform(1, 4, source, 2), target)
        reasons.add((source, "interpolate" in kt.explain(optimized)))
    assert reasons == {(3, False), (4, False), (14, True), (5, False)}


def roi_results(function, x, rois):
    """The output, and the input's gradient for a fixed one of the output."""
    x = x.detach().requires_grad_()
    output = function(x, rois)
    gradient = torch.arange(output.numel(), device=x.device).sin().view(output.shape)
    return output, *torch.autograd.grad(output, x, gradient)


def boxes_in(name, height, width):
    """At a scale of 0.5 their bins are whole pixels, so that f32 and f64 agree on every edge and sample."""
    starts = (torch.rand(7, 2) * torch.tensor([width, height])).floor() - 2
    ends = starts + torch.randint(1, 3, (7, 2)) * torch.tensor([3, 2]) - (name == "roi_pool") * 1
    corners = 2 * torch.cat([starts, ends], dim=1)
    return torch.cat([torch.arange(7)[:, None] % 2, corners], dim=1).to(DEVICE)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("name", ["roi_pool", "roi_align"])
def test_a_roi_op_and_its_gradient(name, layout, rows, monkeypatch):
    channels = 8 if layout is channels_last else 6
    function = functools.partial(getattr(kt, name), output_size=(2, 3), spatial_scale=0.5)
    cases = [
        (layout(uniform(2, channels, *size)), boxes_in(name, *size)) for size in [(9, 9), (10, 16), (15, 11)]
    ]
    copies, laid_out = [], kt._op.laid_out

    def spy(image, last):
        result = laid_out(image, last)
        copies.append(result is not image)
        return result

    monkeypatch.setattr(kt._op, "laid_out", spy)
    got = [roi_results(function, *case) for case in cases]
    assert copies == [False, False]
    # A slice's strides do not follow from its extents.
    cases.append((layout(uniform(2, channels, 14, 15))[:, :, 1:, 2:], boxes_in(name, 13, 13)))
    got.append(roi_results(function, *cases[-1]))
    assert len(rows) == 4
    assert [(row["op"], row["input"]) for row in rows if "dynamic" in row] == [
        (name, [16, 16]),
        (f"{name}_backward", [16, 16]),
    ]

    with torch.no_grad():
        for case, (output, _) in zip(cases, got, strict=True):
            assert_close(function(*case), output)
    made = len(rows)
    assert made <= 6

    # Plans of one size each are the reference.
    monkeypatch.setattr(kt._sizes, "MOST_FIXED_SIZES", 100)
    for (x, rois), (output, gradient) in zip(cases[1:], got[1:], strict=True):
        wanted = roi_results(function, x.double().contiguous(), rois.double())
        assert output.is_contiguous() and gradient.shape == x.shape
        assert_close(output, wanted[0])
        assert_close(gradient, wanted[1])
    assert not any("dynamic" in row for row in rows[made:])


def test_a_size_whose_own_kernel_was_not_warmed_takes_the_dynamic_one(rows, monkeypatch):
    select = kt._plans._select
    missing = kstamp.Error("no cache has it", "not_cached")
    monkeypatch.setattr(
        kt._plans, "_select", lambda keys: select(keys) if "dynamic" in keys[0].row else [missing]
    )
    x, weight = uniform(2, 3, 9, 9), uniform(11, 3, 1, 1)
    assert_close(kt.conv2d(x, weight), F.conv2d(exact(x), exact(weight)))
    assert [row["input"] for row in rows] == [[16, 16]]
