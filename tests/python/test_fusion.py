"""What the back end fuses, and that the result is the model's however that is written."""

import pytest
from model_support import (
    ADD,
    EXPR,
    NORM,
    RELU,
    assert_alike,
    assert_fused,
    basic_block,
    build,
    compiled,
    fresh_dynamo,  # noqa: F401
    launches,
    unsettle,
)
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
    torch,
    uniform,
)

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


@pytest.fixture
def x():
    return uniform(2, 4, 5, 5)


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


def frozen_norm(self, x):
    vectors = (self.bn.weight, self.bn.bias, self.bn.running_mean, self.bn.running_var)
    gamma, beta, mean, variance = (vector.reshape(1, -1, 1, 1) for vector in vectors)
    scale = gamma * (variance + 0.1).rsqrt()
    return (self.a(x) * scale + (beta - mean * scale)).relu()


def almost_a_frozen_norm(self, x):
    vectors = (self.bn.weight, self.bn.bias, self.bn.running_mean, self.bn.running_var)
    gamma, beta, mean, variance = (vector.reshape(1, -1, 1, 1) for vector in vectors)
    return self.a(x) * (gamma * (variance + 0.1).rsqrt()) + (beta - mean * gamma)


def frozen_norm_changed_on_the_way(self, x):
    vectors = (self.bn.weight, self.bn.bias, self.bn.running_mean, self.bn.running_var)
    gamma, beta, mean, variance = (vector.reshape(1, -1, 1, 1) for vector in vectors)
    scale = gamma * (variance + 0.1).rsqrt()
    shift = beta - mean * scale
    scale.mul_(2)
    return self.a(x) * scale + shift


def reshaped_in_place(self, x):
    y = self.a(x[:1]).relu()
    y.squeeze_(0)
    return y


def functional_norm(self, x):
    return F.batch_norm(self.a(x), self.bn.running_mean, 2 * self.bn.running_var, eps=0.25)


# The steps that are fused into `a`.
MODELS = {
    "basic block": (basic_block, (NORM, ADD, RELU)),
    "residual last": (lambda self, x: x + F.silu(self.bn(self.a(x))), (NORM, "silu", ADD)),
    "norm last": (lambda self, x: self.bn(self.a(x) + x).relu(), (ADD, NORM, RELU)),
    "two norms": (lambda self, x: self.bn(self.bn(self.a(x))), (NORM, EXPR)),
    "slope": (lambda self, x: F.leaky_relu(self.a(x), 0.3), ("leaky_relu",)),
    "activations": (
        lambda self, x: F.gelu(F.relu6(self.a(x) + x), approximate="tanh"),
        (ADD, "relu6", "gelu_tanh"),
    ),
    "other clamp": (lambda self, x: F.hardtanh(self.a(x), 0, 0.1), (RELU, EXPR)),
    "dropout": (lambda self, x: F.dropout(self.a(x), training=False).relu(), (RELU,)),
    "shared": (lambda self, x: self.a(self.bn(self.a(x))).relu(), (NORM,)),
    "other user": (other_user, (EXPR,)),
    "added to itself": (lambda self, x: (y := self.a(x)) + y, (EXPR,)),
    "scaled sum": (lambda self, x: torch.add(self.a(x), x, alpha=2), (EXPR,)),
    "small residual": (lambda self, x: self.a(x) + x.mean((2, 3), keepdim=True), (ADD,)),
    "large residual": (lambda self, x: (self.a(x[:1]) + x).relu(), ()),
    "wide residual": (lambda self, x: self.a(x) + x.double(), ()),
    "number": (lambda self, x: self.a(x) + x.size(0), (EXPR,)),
    "number on the host": (lambda self, x: self.a(x) + torch.tensor(2.0), () if ON_GPU else ("bias",)),
    "residual's layout": (lambda self, x: x + self.a(channels_last(x)), (ADD,)),
    "transposed residual": (lambda self, x: x.mT + self.a(x), ()),
    "input changed": (input_changed_on_the_way, (NORM, EXPR)),
    "alias changed": (alias_changed, (NORM, ADD)),
    "unused result": (unused_in_place_result, (RELU,)),
    "sizes in place": (sizes_in_place, (RELU, EXPR, EXPR)),
    "frozen norm": (frozen_norm, (NORM, RELU)),
    "almost a frozen norm": (almost_a_frozen_norm, (NORM,)),
    "frozen norm changed": (frozen_norm_changed_on_the_way, (NORM,)),
    "reshaped in place": (reshaped_in_place, (RELU,)),
    "even filter": (
        lambda self, x: F.conv2d(x, self.a.weight.repeat(1, 1, 2, 2), padding="same").relu(),
        (RELU,),
    ),
    "checkpoint": (lambda self, x: checkpoint(self.a, x, use_reentrant=False), ()),
    "inference mode inside": (torch.inference_mode()(basic_block), (NORM, ADD, RELU)),
    "no_grad inside": (torch.no_grad()(basic_block), (NORM, ADD, RELU)),
    "functional norm": (functional_norm, (NORM,)),
    "layer scale": (lambda self, x: self.bn.weight[:, None, None] * self.a(x) + x, ("gate", ADD)),
    "scale along a row": (lambda self, x: self.a(x[..., :4]) * self.bn.weight, ("gate",)),
    "functional call": (lambda self, x: F.conv2d(x, self.a.weight * 2).sigmoid(), ("sigmoid",)),
    "no batch axis": (lambda self, x: self.a(x[0]).relu(), (RELU,)),
    "no images": (lambda self, x: self.a(x[:0]), ()),
}


@pytest.mark.parametrize("name", MODELS)
def test_ways_to_write_a_model(name, x):
    forward, steps = MODELS[name]
    assert_fused(build(forward), x, a=steps)


def test_a_norm_costs_no_launch(x):
    layers = [layer for eps in (1e-5, 0.1) for layer in (nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, eps=eps))]
    with launches() as rows:
        optimized = assert_fused(unsettle(nn.Sequential(*layers, build(frozen_norm))), x)
    assert [row["op"] for row in rows] == ["conv"] * 3 and kt.explain(optimized) == ""


def test_a_subclass_and_a_filter_with_no_module(x):
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return F.conv2d(x, self.weight - self.weight.mean(), self.bias)

    def forward(self, x):
        return F.conv2d(self.own(x).relu(), self.blur, groups=4)

    model = build(forward, own=Standardised(4, 4, 1), blur=nn.Buffer(torch.rand(4, 1, 2, 2)))
    assert_fused(model, x, own=("bias", RELU), blur=(), a=None)


def test_transposed_convolutions(x):
    model = unsettle(nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1), nn.ReLU()))
    assert_fused(model, x, **{"0": ("bias", RELU)})


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_padding_modes_and_derived_weights():
    modes = [nn.Conv1d(4, 4, 2, padding="same", padding_mode=mode) for mode in ("reflect", "circular")]
    derived = [
        nn.utils.weight_norm(nn.Conv1d(4, 4, 1)),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1)),
    ]
    model = unsettle(nn.Sequential(*modes, nn.BatchNorm1d(4), *derived))
    optimized = kt.optimize(model)
    assert_alike(optimized, model, uniform(2, 4, 4))
    assert list(kt.fusions(optimized).values()) == [("bias",), ("bias", NORM), ("bias",), ("bias",)]
    assert_alike(optimized, model, uniform(4, 4))


def test_autocast_does_not_narrow_a_residual(x):
    model = build(lambda self, x: self.bn(self.a(x)).relu() + x * 1e6)
    optimized = kt.optimize(model)
    with torch.autocast(DEVICE, torch.float16), torch.no_grad():
        got, wanted = optimized(x), model(x)
    assert got.dtype == wanted.dtype == torch.float32 and kt.fusions(optimized)["a"] == (NORM, RELU, EXPR)
    assert_close(got, wanted, 2e-3)


@pytest.mark.parametrize("name", ["basic block", "frozen norm"])
@pytest.mark.parametrize("prepare", [lambda model: kt.optimize(model).requires_grad_(), compiled])
def test_gradients(name, prepare, x):
    model = build(MODELS[name][0])
    gradients = []
    for each in (model, prepare(model)):
        leaves = [x.detach().requires_grad_(), each.a.weight, each.bn.weight, each.bn.bias]
        gradients.append(torch.autograd.grad(each(leaves[0]).square().mean(), leaves))
    assert kt.fusions(each)["a"] == ()
    for wanted, got in zip(*gradients, strict=True):
        assert_close(got, wanted)


def test_layers_that_need_no_gradient_are_fused_beside_those_that_do(x):
    optimized = kt.optimize(build(lambda self, x: self.b(self.bn(self.a(x))).relu()))
    optimized.b.requires_grad_()
    assert optimized(x).requires_grad and kt.fusions(optimized) == {"a": (NORM,), "b": ()}


@pytest.mark.parametrize("prepare", [kt.optimize, compiled])
def test_operands_of_different_types_are_refused(prepare, x):
    with pytest.raises(RuntimeError, match="float32, but the input is torch.float16"), torch.no_grad():
        prepare(build(basic_block))(x.half())


def test_tied_weights(x):
    model = build(lambda self, x: self.a(self.b(x).relu()).sigmoid())
    model.b.weight = model.a.weight
    assert_fused(model, x, a=("sigmoid",), b=(RELU,))


POOLS = [
    (nn.MaxPool2d(3, 2, 1), (2, 16, 8, 7)),
    (nn.MaxPool1d(2), (2, 16, 7)),
    (nn.MaxPool2d((3, 2), (3, 2), (1, 1), ceil_mode=True), (2, 7, 8, 7)),
    (nn.MaxPool3d(3, 1, 1, dilation=2), (2, 6, 5, 8, 7)),
]


@pytest.mark.parametrize(("case", "dtype"), list(zip(POOLS, FLOATS, strict=True)))
def test_max_pooling(case, dtype):
    pool, shape = case
    x = uniform(*shape, dtype=dtype)
    x[1] -= 1
    x.flatten(2)[0, :4, 3] = torch.tensor([torch.nan, -torch.nan, torch.inf, -0.0])
    x[0, 5] = -torch.inf
    optimized = kt.optimize(pool.eval())
    for images in (x, channels_last(x)) if ON_GPU or x.dim() > 3 else (x,):
        got, wanted = optimized(images), pool(images)
        assert_close(got, wanted, 0)
        assert got.stride() == wanted.stride() and kt.explain(optimized) == ""


def test_a_pool_whose_indices_are_needed(x):
    pool = nn.MaxPool2d(2, return_indices=True).eval()
    optimized = kt.optimize(pool)
    assert all(map(torch.equal, optimized(x), pool(x)))
    assert kt.explain(optimized).endswith("more than kstamp computes, such as a pool's indices")


def test_cudnns_batch_norm_is_translated():
    """`F.batch_norm` takes this way on a GPU."""
    shapes, graph = pytest.importorskip("torch.fx.experimental.symbolic_shapes"), torch.fx.Graph()
    inputs = [graph.placeholder(name) for name in ("x", "gamma", "beta", "mean", "variance")]
    with torch._subclasses.FakeTensorMode(shape_env=shapes.ShapeEnv()):
        for node, shape in zip(inputs, [(2, 4, 5, 5), *[(4,)] * 4], strict=True):
            node.meta["example_value"] = torch.empty(shape, device=DEVICE)
    norm = graph.call_function(
        lambda *tensors: torch.cudnn_batch_norm(*tensors, False, 0.1, 1e-5)[0], tuple(inputs)
    )
    graph.output(norm)
    trace = pytest.importorskip("kstamp.torch._aten").Trace(graph)
    partition = pytest.importorskip("kstamp.torch._partition")
    assert partition.Partition(trace, False).reasons == {norm: partition.NO_IMAGE_OP}
