"""What `optimize` promises beyond a deep copy's results: its copy, its reports and its warnings."""

import collections
import copy
import gc
import warnings
import weakref

import pytest
from model_support import (
    ADD,
    NORM,
    RELU,
    Parts,
    assert_alike,
    assert_fused,
    basic_block,
    build,
    compiled,
    fresh_dynamo,  # noqa: F401
    unsettle,
)
from torch_support import (
    DEVICE,
    assert_close,
    exact_f32,  # noqa: F401
    kt,
    needs_gpu,
    nn,
    replayed,
    torch,
    uniform,
)


@pytest.fixture
def x():
    return uniform(2, 4, 5, 5)


class Outputs(dict):
    pass


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, Outputs])
def test_a_result_keeps_its_type(kind, x):
    model = build(lambda self, x: kind(out=self.a(x).relu()))
    got = kt.optimize(model)(x)
    assert type(got) is kind
    assert_close(got["out"], model(x)["out"].detach())


class Appends(nn.Module):
    def forward(self, values):
        values.append(values[-1] * 2)


def test_a_list_that_a_submodule_changes(x):
    def forward(self, x):
        values = [self.a(x).relu()]
        self.appends(values)
        return sum(values)

    model = build(forward)
    model.appends = Appends()
    assert_alike(kt.optimize(model), model, x)


def test_features_that_the_models_own_hook_gathers(x):
    class Gathers(Parts):
        def __init__(self):
            super().__init__()
            self.features = {}
            self.b.register_forward_hook(self.keep)

        def keep(self, module, inputs, output):
            self.features["b"] = output

        def forward(self, x):
            return sum(self.features.values(), self.b(self.a(x).relu()))

    model = unsettle(Gathers())
    assert_alike(kt.optimize(model), model, x)


def test_optional_arguments(x):
    model = build(lambda self, x, mask=None: self.a(x).relu() if mask is None else self.b(x) * mask)
    optimized = assert_fused(model, x, a=(RELU,), b=None)
    assert_alike(optimized, model, x, mask=x)
    assert kt.fusions(optimized) == {"a": None, "b": ("gate",)}


def test_blocks_are_fused_inside_and_around_what_cannot_be_captured(x):
    opaque = build(lambda self, x: self.inner(x) if x.sum() < 1e9 else x, inner=build(basic_block))
    model = nn.Sequential(
        nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.ReLU()), opaque, nn.Conv2d(4, 4, 1)
    )
    assert_fused(unsettle(model), x, **{"0.0": (RELU,), "1.inner.a": (NORM, ADD, RELU), "2": ("bias",)})


def test_the_copy_has_the_class_and_the_state_and_leaves_the_original(x):
    model = build(basic_block)
    before = copy.deepcopy(model.state_dict())
    optimized = kt.optimize(model)
    assert type(optimized) is type(model) and not optimized(x).requires_grad
    torch.testing.assert_close(optimized.state_dict(), before, rtol=0, atol=0)
    optimized.a.weight.zero_()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.a.weight.requires_grad and kt.fusions(model) == {"a": None, "b": None}


def test_dropping_the_copy_frees_its_weights(x):
    optimized = kt.optimize(build(basic_block))
    optimized(x)
    weight = weakref.ref(optimized.a.weight)
    del optimized
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("name", ["a", "bn", "relu_"])
def test_hooks_run_once_a_call(name, is_late, x):
    model, seen = build(basic_block), []

    def double(module, inputs, output):
        seen.append(module)
        return output * 2

    optimized = kt.optimize(model) if is_late else None
    for hooked in [model, optimized] if is_late else [model]:
        getattr(hooked, name).register_forward_hook(double)
    assert_alike(optimized or kt.optimize(model), model, x)
    assert len(seen) == 4


def test_a_state_dict_is_followed_in_inference_mode(x):
    optimized, model = kt.optimize(build(basic_block)), unsettle(build(basic_block))
    with torch.inference_mode():
        optimized = copy.deepcopy(optimized)
        optimized(x)
        optimized.load_state_dict(model.state_dict())
        assert_alike(optimized, model, x)
    assert kt.fusions(optimized)["a"] == (NORM, ADD, RELU)


@needs_gpu
def test_a_cuda_graph_follows_the_weights(x):
    optimized, model = kt.optimize(build(basic_block)), unsettle(build(basic_block))
    optimized(x)
    output, replay = replayed(lambda: optimized(x))
    optimized.load_state_dict(model.state_dict())
    replay()
    assert_close(output, model(x).detach())


@needs_gpu
def test_a_first_call_inside_a_cuda_graph(x):
    model = build(basic_block)
    optimized, wanted = kt.optimize(model), model(x).detach()
    output, replay = replayed(lambda: optimized(x))
    replay()
    assert_close(output, wanted)
    assert kt.fusions(optimized)["a"] == (NORM, ADD, RELU)


@pytest.mark.parametrize("backend", ["aot_eager", "eager"])
def test_torch_compile_around_it(backend, x):
    model = build(basic_block)
    assert_alike(torch.compile(kt.optimize(model), backend=backend, fullgraph=True), model, x)


def test_a_graphs_kernels_compile_together(monkeypatch):
    batches, select = [], kt._plans._select
    monkeypatch.setattr(kt._plans, "_select", lambda keys: batches.append(keys) or select(keys))
    # The graph has two parts, with an op of PyTorch's between them.
    layers = [nn.Conv2d(4, 7, 1), nn.MaxPool2d(2), nn.Softshrink(), nn.Conv2d(7, 4, 1)]
    optimized = kt.optimize(unsettle(nn.Sequential(*layers)))
    # The second size makes the graph's extents symbolic, and the third needs no new graph.
    for width in (4, 6, 8):
        optimized(uniform(2, 4, 4, width))
    optimized(uniform(2, 4, 4, 10).requires_grad_())
    assert list(map(len, batches)) == [4, 4, 4, 2]


def test_explain_gives_each_op_its_reason(x):
    def forward(self, x):
        y = self.a(x)
        return self.pool(self.bn(y) * y).cumsum(1).relu().flatten(1)

    optimized = kt.optimize(build(forward, pool=nn.AvgPool2d(2, divisor_override=3)))
    assert kt.explain(optimized) == "The model has not run through kstamp yet."
    optimized(x)
    assert kt.explain(optimized).splitlines() == [
        "pool: avg_pool2d: kstamp has no divisor_override",
        "Model: cumsum: kstamp has no kernel for it",
        "Model: relu: it is in no run of ops that has a convolution, a pool, a group norm "
        "or an embedding bag",
    ]
    optimized(x.requires_grad_())
    assert "bn: batch_norm: a gradient is recorded" in kt.explain(optimized)


def test_wrong_calls_cost_no_kernels(x):
    optimized = assert_fused(build(basic_block), x, a=(NORM, ADD, RELU))

    def wrong_call():
        with pytest.raises(RuntimeError, match="channels"):
            optimized(x[:, :3])

    assert kstamp_warnings(wrong_call, 4) == []
    optimized(x[:1])
    assert kt.fusions(optimized)["a"] == (NORM, ADD, RELU)


def test_a_failure_of_dynamo_warns_once(x, monkeypatch):
    model = build(basic_block)
    optimized = kt.optimize(model)
    monkeypatch.setattr(kt._backend, "Lowering", None)
    [message] = kstamp_warnings(lambda: assert_alike(optimized, model, x))
    assert "Dynamo failed" in message and "not one graph" in kt.explain(optimized)


def test_a_mode_and_a_wrong_option_are_refused(x):
    with pytest.raises(RuntimeError, match="takes no mode"):
        compiled(build(basic_block), mode="reduce-overhead")(x)
    with pytest.raises(RuntimeError, match='options are "freeze" and "inductor".*freezing'):
        compiled(build(basic_block), options={"freezing": True})(x)


def test_models_that_share_a_graph_have_their_own_reports(x):
    first = build(basic_block)
    second = copy.deepcopy(first)
    with torch.no_grad():
        compiled(first)(x)
        assert kt.fusions(second)["a"] is None
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(second)(x)
    assert kt.fusions(first)["a"] == kt.fusions(compiled(second))["a"] == (NORM, ADD, RELU)


def kstamp_warnings(call, times=3):
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        for _ in range(times):
            call()
    return [str(warning.message) for warning in caught if str(warning.message).startswith("kstamp")]


def test_training_mode_warns_once(x):
    optimized = assert_fused(build(basic_block), x, a=(NORM, ADD, RELU))
    [message] = kstamp_warnings(lambda: optimized.train()(x))
    assert "training mode" in message and kt.fusions(optimized) == {"a": None, "b": None}
    assert "Model: forward: it is in training mode" in kt.explain(optimized)
    wrapped = compiled(build(basic_block).train())
    [message] = kstamp_warnings(lambda: wrapped(x))
    assert "training mode" in message and kt.fusions(wrapped)["a"] == ()


@pytest.mark.parametrize("prepare", [kt.optimize, compiled])
def test_a_model_off_the_gpu_warns_once(prepare, x):
    elsewhere = "meta" if DEVICE == "cpu" else "cpu"
    model = prepare(build(basic_block).to(elsewhere))
    [message] = kstamp_warnings(lambda: model(x.to(elsewhere)))
    assert "not on a GPU" in message and "not on a GPU" in kt.explain(model)
    assert kt.fusions(model) == {"a": None, "b": None}


def test_the_recompile_limit_warns_once(x):
    def forward(self, x):
        self.calls += 1
        return self.a(x).relu() * self.calls

    model = build(forward)
    optimized = kt.optimize(model)
    with torch._dynamo.config.patch(recompile_limit=2):
        [message] = kstamp_warnings(lambda: assert_alike(optimized, model, x))
    assert "recompile_limit" in message and "recompile limit" in kt.explain(optimized)
    assert kt.fusions(optimized)["a"] == ()


def test_dynamos_settings_are_left_as_they_were(x):
    before = torch._dynamo.config.get_config_copy()
    kt.optimize(build(basic_block))(x), compiled(build(basic_block))(x)
    assert torch._dynamo.config.get_config_copy() == before
