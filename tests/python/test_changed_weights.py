"""Weights that change in place after capture, where a part checks them and the guard does not."""

import copy
import random

import pytest
from model_support import (
    assert_alike,
    build,
    fresh_dynamo,  # noqa: F401
)
from torch_support import (
    DEVICE,
    exact_f32,  # noqa: F401
    kt,
    nn,
    torch,
    uniform,
)

from kstamp.torch._tensor_guards import DeferredCheck


def narrow(conv):
    conv.weight.data, conv.bias.data = conv.weight.data[:2].clone(), conv.bias.data[:2].clone()


def negate_lazily(conv):
    conv.weight.data = conv.weight.data._neg_view()


def to_channels_last(conv):
    conv.to(memory_format=torch.channels_last)


@pytest.fixture
def verified(monkeypatch):
    """Whether each deferred check had failed when it ended."""
    outcomes, verify = [], DeferredCheck.verify

    def noting(self, weights):
        try:
            verify(self, weights)
        finally:
            outcomes.append(self.has_failed)

    monkeypatch.setattr(DeferredCheck, "verify", noting)
    return outcomes


def counted(self, x):
    self.calls = self.calls + 1
    y = self.own(x.to(self.own.weight.dtype))
    return y * self.own.weight.shape[0]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("batches", [(2, 2, 2), (2, 3, 4, 4)])
@pytest.mark.parametrize(
    ("kernel", "change"),
    [(3, nn.Module.double), (3, narrow), (3, negate_lazily), (3, to_channels_last), (1, to_channels_last)],
)
def test_the_call_starts_again_and_has_its_effects_once(kernel, change, batches, freeze, verified):
    model = build(counted, own=nn.Conv2d(4, 4, kernel))
    model.calls = torch.zeros(1, device=DEVICE)
    optimized = kt.optimize(copy.deepcopy(model), freeze=freeze)
    for batch in batches:
        assert_alike(optimized, model, uniform(batch, 4, 5, 6))
    assert verified and not any(verified)
    change(model.own), change(optimized.own)
    for batch in batches[::-1]:
        assert_alike(optimized, model, uniform(batch, 4, 5, 6))
    assert any(verified) and optimized.calls == model.calls


def plain(self, x):
    return self.a(x.to(self.a.weight.dtype))


def logged_as_torchvision_does(self, x):
    torch._C._log_api_usage_once("tests.logged")
    return plain(self, x)


@pytest.mark.parametrize("forward", [plain, logged_as_torchvision_does])
def test_a_known_call_checks_nothing_twice_and_a_change_back_is_noticed(forward, verified):
    model = build(forward)
    optimized, x = kt.optimize(copy.deepcopy(model)), uniform(2, 4, 5, 6)
    for _ in range(3):
        assert_alike(optimized, model, x)
    assert verified == [False]
    for dtype in (torch.float64, torch.float32, torch.float64):
        assert_alike(optimized.to(dtype), model.to(dtype), x)


def test_a_model_that_reads_requires_grad_keeps_the_guard(verified):
    model = build(lambda self, x: self.a(x) * (2 if self.a.weight.requires_grad else 1))
    optimized, x = kt.optimize(copy.deepcopy(model)), uniform(2, 4, 5, 6)
    for wanted in (True, True, False):
        assert_alike(optimized.requires_grad_(wanted), model.requires_grad_(wanted), x)
    assert not verified


def drawn_first(self, x):
    return self.a((x + torch.rand_like(x)).to(self.a.weight.dtype))


def counted_before_a_break(self, x):
    self.count.add_(1)
    torch._dynamo.graph_break()
    return self.a(x.to(self.a.weight.dtype)) + self.count


def counted_after_a_part(self, x):
    y = self.a(x.to(self.a.weight.dtype))
    self.count.add_(1)
    return y + self.count


@pytest.mark.parametrize("forward", [drawn_first, counted_before_a_break, counted_after_a_part])
def test_nothing_that_ran_before_a_part_runs_again(forward):
    model = build(forward)
    model.register_buffer("count", torch.zeros(1, device=DEVICE))
    optimized, x = kt.optimize(copy.deepcopy(model)), uniform(2, 4, 5, 6)
    for dtype in (torch.float32, torch.float32, torch.float64):
        results = []
        for each in (optimized, model):
            each.a.to(dtype)
            torch.manual_seed(0)
            with torch.no_grad():
                results.append(each(x))
        torch.testing.assert_close(*results)


def test_pythons_random_numbers_are_drawn_once():
    model = build(lambda self, x: (self.a(x), random.randint(0, 10**6)))
    optimized, x = kt.optimize(copy.deepcopy(model)), uniform(2, 4, 5, 6)
    with torch.no_grad():
        optimized(x)
        drawn = []
        for each in (optimized, model):
            to_channels_last(each.a)
            random.seed(1)
            drawn.append(each(x)[1])
    assert drawn[0] == drawn[1]


def test_a_forward_that_turns_gradients_on_follows_requires_grad():
    def forward(self, x):
        y = self.a(x)
        with torch.enable_grad():
            return self.a(y).relu()

    optimized, x = kt.optimize(build(forward)), uniform(2, 4, 5, 6)
    for wanted in (False, False, True):
        with torch.no_grad():
            assert optimized.requires_grad_(wanted)(x).requires_grad == wanted


def test_explain_forgets_the_graph_that_was_out_of_date():
    def forward(self, x):
        y = self.a(x.to(self.a.weight.dtype))
        return y.cumsum(1) if y.dtype == torch.float32 else y.cumprod(1)

    optimized, x = kt.optimize(build(forward)), uniform(2, 4, 5, 6)
    with torch.no_grad():
        optimized(x), optimized.double()(x)
    assert "cumprod" in kt.explain(optimized) and "cumsum" not in kt.explain(optimized)


def test_a_subclass_of_parameter_is_noticed_when_it_is_negated():
    model = build(lambda self, x: self.a(x))
    model.a.weight = type("Tagged", (nn.Parameter,), {})(model.a.weight.data)
    optimized, x = kt.optimize(copy.deepcopy(model)), uniform(2, 4, 5, 6)
    assert_alike(optimized, model, x)
    negate_lazily(model.a), negate_lazily(optimized.a)
    assert_alike(optimized, model, x)
