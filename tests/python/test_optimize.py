"""`optimize` gives what the model gave, however the model is written."""

import collections
import copy

import pytest
from torch_support import (
    DEVICE,
    FLOATS,
    ON_GPU,
    F,
    assert_close,
    channels_last,
    exact_f32,  # noqa: F401
    kt,
    nn,
    replayed,
    torch,
    uniform,
)

NORM, RELU, ADD = "scale_shift", "relu", "residual"


def unsettle(model):
    """New batch-norms are nearly the identity, which would hide a wrong folding."""
    for module in model.modules():
        if getattr(module, "running_var", None) is not None:
            module.running_mean.uniform_(-0.2, 0.2)
            module.running_var.uniform_(0.8, 1.6)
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


def build(forward):
    torch.manual_seed(0)
    return unsettle(type("Model", (Parts,), {"forward": forward})())


def basic_block(self, x):
    y = self.bn(self.a(x))
    y += self.b(x)
    return self.relu_(y)


def other_user(self, x):
    y = self.a(x)
    return self.bn(y).relu() + y


def input_changed_on_the_way(self, x):
    x = x * 1
    y = self.bn(self.a(x))
    x.mul_(2)
    return y + x


def alias_changed(self, x):
    alias = x = x * 1
    x += self.bn(self.a(x))
    return alias


def unused_in_place_result(self, x):
    y = self.a(x)
    self.relu_(y)
    return y


def sizes_in_place(self, x):
    batch = twice = x.size(0)
    twice *= 2
    return self.a(x).relu() * batch + twice


def branches_on_values(self, x):
    return self.bn(self.a(x)) if x.sum() > 0 else self.b(x)


def branches_on_types(self, x):
    return self.a(x).relu() if isinstance(x, torch.Tensor) else self.b(x).relu()


def keeps_state(self, x):
    self.calls += 1
    return self.a(x).relu() * self.calls


def optional_argument(self, x, mask=None):
    return self.a(x).relu() if mask is None else self.b(x) * mask


# The steps that are fused into `a`.
MODELS = {
    "basic block": (basic_block, (NORM, ADD, RELU)),
    "residual last": (lambda self, x: x + F.silu(self.bn(self.a(x))), (NORM, "silu", ADD)),
    "norm last": (lambda self, x: self.bn(self.a(x) + x).relu(), (ADD, NORM, RELU)),
    "slope": (lambda self, x: F.leaky_relu(self.a(x), 0.3), ("leaky_relu",)),
    "shared": (lambda self, x: self.a(self.bn(self.a(x))).relu(), (NORM,)),
    "other user": (other_user, ()),
    "added to itself": (lambda self, x: (y := self.a(x)) + y, ()),
    "scaled sum": (lambda self, x: torch.add(self.a(x), x, alpha=2), ()),
    "small residual": (lambda self, x: self.a(x) + x.mean((2, 3), keepdim=True), (ADD,)),
    "large residual": (lambda self, x: (self.a(x[:1]) + x).relu(), (ADD, RELU)),
    "wide residual": (lambda self, x: self.a(x) + x.double(), (ADD,)),
    "number": (lambda self, x: self.a(x) + x.size(0), (ADD,)),
    "residual's layout": (lambda self, x: x + self.a(channels_last(x)), (ADD,)),
    "input changed": (input_changed_on_the_way, (NORM,)),
    "alias changed": (alias_changed, (NORM,)),
    "unused result": (unused_in_place_result, ()),
    "sizes in place": (sizes_in_place, (RELU,)),
    "branches on values": (branches_on_values, ()),
    "branches on types": (branches_on_types, ()),
    "keeps state": (keeps_state, ()),
    "makes a tensor": (lambda self, x: self.a(x).relu() + torch.rand(1).to(DEVICE), ()),
    "optional argument": (optional_argument, (RELU,)),
}


def assert_alike(optimized, model, *args, **kwargs):
    for seed in range(2):
        with torch.no_grad():
            torch.manual_seed(seed)
            got = optimized(*args, **kwargs)
            torch.manual_seed(seed)
            wanted = model(*args, **kwargs)
        assert got.dtype == wanted.dtype and got.stride() == wanted.stride()
        assert_close(got, wanted, 2e-5)


@pytest.fixture
def x():
    return uniform(2, 4, 5, 5)


@pytest.mark.parametrize("name", MODELS)
def test_ways_to_write_a_model(name, x):
    forward, steps = MODELS[name]
    model = build(forward)
    optimized = kt.optimize(model)
    assert kt.fusions(optimized)["a"] == steps
    assert_alike(optimized, model, x)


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


def test_an_optional_argument_that_is_given(x):
    model = build(optional_argument)
    assert_alike(kt.optimize(model), model, x, x)
    assert_alike(kt.optimize(model), model, x, mask=x)


def test_blocks_are_fused_inside_and_around_what_cannot_be_traced(x):
    opaque = build(lambda self, x: self.inner(x) if x.shape[0] > 1 else x)
    opaque.inner = build(basic_block)
    model = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.ReLU(), opaque, nn.ConvTranspose2d(4, 4, 1))
    optimized = kt.optimize(unsettle(model))
    fused = kt.fusions(optimized)
    assert (fused["0"], fused["2.inner.a"], fused["3"]) == ((RELU,), (NORM, ADD, RELU), None)
    assert_alike(optimized, model, x)


def test_the_original_is_left_as_it_was(x):
    model = build(basic_block).train()
    before = copy.deepcopy(model.state_dict())
    optimized = kt.optimize(model)
    assert kt.fusions(optimized)["a"] == ()
    output = optimized(x.repeat(1, 1, 1, 2))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and model.a.weight.requires_grad and kt.fusions(model) == {"a": None, "b": None}
    assert_close(output, model(x.repeat(1, 1, 1, 2)).detach())
    assert optimized.bn.num_batches_tracked == 1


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


def test_later_changes_are_followed(x):
    optimized = kt.optimize(build(basic_block))
    model = unsettle(build(basic_block))
    optimized.load_state_dict(model.state_dict())
    assert_alike(optimized, model, x)
    assert_alike(copy.deepcopy(optimized).double(), copy.deepcopy(model).double(), x.double())
    assert_alike(optimized.train(), model.train(), x)


def test_torch_compile_follows_later_changes(x):
    optimized = kt.optimize(build(basic_block))
    torch.compiler.reset()
    compiled = torch.compile(optimized, backend="aot_eager", fullgraph=True)
    model = build(basic_block)
    for _ in range(2):
        for changed in (model, optimized):
            changed.bn.running_mean.add_(1)
        assert_alike(compiled, model, x)


def test_a_state_dict_is_followed_in_inference_mode(x):
    optimized, model = kt.optimize(build(basic_block)), unsettle(build(basic_block))
    with torch.inference_mode():
        optimized = copy.deepcopy(optimized)
        optimized(x)
        optimized.load_state_dict(model.state_dict())
        assert_alike(optimized, model, x)


def test_what_a_graph_has_captured_follows_a_state_dict(x, monkeypatch):
    optimized, model = kt.optimize(build(basic_block)), unsettle(build(basic_block))
    seen, convolve = [], kt._chain.convolve
    monkeypatch.setattr(kt._chain, "_CALLS", kt._conv.CONV.new_table())
    monkeypatch.setattr(kt._chain, "convolve", lambda *call: seen.append(call[0]) or convolve(*call))
    optimized(x)
    scale, shift = next(tensors[3:5] for tensors in seen if tensors[0] is x and tensors[3] is not None)
    output, replay = replayed(lambda: optimized(x)) if ON_GPU else (None, None)
    optimized.load_state_dict(model.state_dict())
    with torch.no_grad():
        assert_close(x * scale.view(4, 1, 1) + shift.view(4, 1, 1), model.bn(x))
        if ON_GPU:
            replay()
            assert_close(output, model(x))


def test_autocast_does_not_narrow_a_residual(x):
    model = build(lambda self, x: self.a(x) + x * 1e6)
    with torch.autocast(DEVICE, torch.float16), torch.no_grad():
        got, wanted = kt.optimize(model)(x), model(x)
    assert got.dtype == wanted.dtype == torch.float32
    assert_close(got, wanted, 2e-3)


def test_a_residual_that_is_a_number_on_the_host(x):
    model = build(lambda self, x, number: self.a(x) + number)
    assert_alike(kt.optimize(model), model, x, torch.tensor(2.0))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_padding_modes_and_derived_weights():
    modes = [nn.Conv1d(4, 4, 2, padding="same", padding_mode=mode) for mode in ("reflect", "circular")]
    derived = [
        nn.utils.weight_norm(nn.Conv1d(4, 4, 1)),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1)),
    ]
    model = unsettle(nn.Sequential(*modes, nn.BatchNorm1d(4), *derived))
    optimized = kt.optimize(model)
    assert list(kt.fusions(optimized).values()) == [("bias",), ("bias", NORM), ("bias",), ("bias",)]
    assert_alike(optimized, model, uniform(2, 4, 4))
    assert_alike(optimized, model, uniform(4, 4))


@pytest.mark.parametrize(("mode", "width"), [(torch.no_grad, 3), (torch.inference_mode, 7)])
def test_all_kernels_compile_together(mode, width, monkeypatch):
    batches, select = [], kt._launch._select
    monkeypatch.setattr(kt._launch, "_select", lambda gpu, rows: batches.append(rows) or select(gpu, rows))
    with mode():
        kt.optimize(build(basic_block))(uniform(2, 4, 5, width))
    assert list(map(len, batches)) == [2]


@pytest.mark.parametrize("name", ["basic block", "residual last", "norm last"])
def test_gradients_pass_through_fused_steps(name, x):
    model = build(MODELS[name][0])
    gradients = []
    for each in (model, kt.optimize(model).requires_grad_()):
        leaves = [x.detach().requires_grad_(), each.a.weight, each.bn.weight, each.bn.bias]
        gradients.append(torch.autograd.grad(each(leaves[0]).square().mean(), leaves))
    for wanted, got in zip(*gradients, strict=True):
        assert_close(got, wanted)


def test_torch_compile(x):
    model = build(basic_block)
    torch.compiler.reset()
    assert_alike(torch.compile(kt.optimize(model), backend="aot_eager", fullgraph=True), model, x)


# The number of convolutions, and how many have each step.
NETWORKS = {
    "resnet50": (53, {NORM: 53, RELU: 49, ADD: 16}),
    "mobilenet_v2": (52, {NORM: 52, "relu6": 35, ADD: 10}),
    "convnext_tiny": (22, {"bias": 22}),
}


def calibrated(name, images):
    """With the statistics of its own activations, which then neither vanish nor overflow."""
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = getattr(pytest.importorskip("torchvision").models, name)()
    for part, parameter in model.named_parameters():
        if part.endswith(("layer_scale", "bn3.weight")):
            parameter.data.fill_(0.2)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
    return model.eval().to(torch.float16, memory_format=torch.channels_last)


@pytest.mark.parametrize("name", NETWORKS)
def test_torchvisions_networks(name, monkeypatch):
    side = 224 if ON_GPU else 32
    images = channels_last(uniform(8, 3, side, side))
    model, x = calibrated(name, images), images[: 4 if ON_GPU else 1].half()
    with torch.no_grad():
        eager, wanted = model(x), copy.deepcopy(model).float()(x.float())

    optimized = kt.optimize(model)
    steps = [step for fused in kt.fusions(optimized).values() for step in fused]
    assert (len(kt.fusions(optimized)), {step: steps.count(step) for step in steps}) == NETWORKS[name]

    batches, select = [], kt._launch._select
    monkeypatch.setattr(kt._launch, "_select", lambda gpu, rows: batches.append(rows) or select(gpu, rows))
    monkeypatch.delattr(F, "conv2d")
    output = optimized(x)
    assert len(batches) == 1
    # Each of our layers rounds to f16 once, and each of PyTorch's up to three times.
    assert (output - wanted).norm() <= 1.5 * (eager - wanted).norm() < 0.2 * wanted.norm()
    if ON_GPU:
        captured, replay = replayed(lambda: optimized(x))
        replay()
        assert torch.equal(captured, output)


POOLS = [
    nn.MaxPool2d(3, 2, 1),
    nn.MaxPool2d(2),
    nn.MaxPool2d((3, 2), (3, 2), (1, 1), ceil_mode=True),
    nn.MaxPool2d(5, 1, 2, dilation=2),
]


@pytest.mark.parametrize(("pool", "dtype"), list(zip(POOLS, FLOATS, strict=True)))
def test_max_pooling(pool, dtype, monkeypatch):
    x = channels_last(uniform(2, 16, 8, 7, dtype=dtype))
    x[1] -= 1
    x[0, :4, 3, 3] = torch.tensor([torch.nan, -torch.nan, torch.inf, -0.0])
    x[0, 5] = -torch.inf
    optimized = kt.optimize(pool)
    for left_to_pytorch in (x.contiguous(), x[:, :3], x[0]):
        assert_close(optimized(left_to_pytorch), pool(left_to_pytorch), 0)
    wanted = pool(x)
    monkeypatch.delattr(F, "max_pool2d")
    assert_close(optimized(x), wanted, 0)
    assert optimized(x).stride() == wanted.stride()
