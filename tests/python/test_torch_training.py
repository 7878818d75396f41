"""A network of every op, trained eagerly, compiled, under autocast and in a CUDA graph."""

from types import SimpleNamespace

import pytest
from torch_support import (
    DEVICE,
    ON_GPU,
    F,
    assert_close,
    exact,
    exact_f32,  # noqa: F401
    kt,
    needs_gpu,
    plan_together,
    replayed,
    torch,
    uniform,
)

vision = pytest.importorskip("torchvision").ops
CHANNELS, SIDE = (16, 16) if ON_GPU else (2, 4)
THEIRS = SimpleNamespace(
    conv2d=lambda *arguments, activation: F.conv2d(*arguments).relu(),
    conv_transpose2d=F.conv_transpose2d,
    embedding_bag=F.embedding_bag,
    roi_pool=vision.roi_pool,
    roi_align=vision.roi_align,
)


def loss_of(ops, parameters, data):
    """Scores boxes, from an image's features and a bag of words for each box."""
    down, down_bias, up, up_bias, table, weights, head = parameters
    images, boxes, words, offsets, targets = data
    features = ops.conv2d(images, down, down_bias, 2, 1, activation="relu")
    features = ops.conv_transpose2d(features, up, up_bias, 2)
    regions = ops.roi_pool(features, boxes, 2) + ops.roi_align(features, boxes, 2, aligned=True)
    text = ops.embedding_bag(words, table, offsets, mode="sum", per_sample_weights=weights)
    text = text + ops.embedding_bag(words, table, offsets, mode="max")
    return F.mse_loss(((regions.mean((2, 3)) + text).tanh() * head).sum(1), targets)


def gradients_of(ops, parameters, data):
    return torch.autograd.grad(loss_of(ops, parameters, data), parameters)


@pytest.fixture
def parameters():
    torch.manual_seed(0)
    vector = (CHANNELS,)
    shapes = [(CHANNELS, 3, 3, 3), vector, (CHANNELS, CHANNELS, 2, 2), vector, (10, CHANNELS), (24,), vector]
    return [uniform(*shape, scale=0.3).requires_grad_() for shape in shapes]


@pytest.fixture
def data():
    torch.manual_seed(1)
    corners = torch.rand(8, 2) * SIDE / 2
    boxes = torch.cat([torch.arange(8)[:, None] % 2, corners, corners + torch.rand(8, 2) * SIDE / 2], dim=1)
    bags = torch.randint(10, (24,)), torch.arange(0, 24, 3)
    return uniform(2, 3, SIDE, SIDE), *(tensor.to(DEVICE) for tensor in (boxes, *bags)), uniform(8)


def exactly(parameters, data):
    return [exact(tensor).detach().requires_grad_() for tensor in parameters], list(map(exact, data))


def losses_of_training(ops, parameters, data):
    losses = []
    for _ in range(100):
        loss = loss_of(ops, parameters, data)
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.detach().sub_(gradient, alpha=0.1)
        losses.append(loss.item())
    return losses


def test_training_follows_pytorchs_loss_curve(parameters, data):
    plan_together([lambda: gradients_of(kt, parameters, data)])
    wanted = losses_of_training(THEIRS, *exactly(parameters, data))
    assert wanted[-1] < wanted[0] / 3
    assert losses_of_training(kt, parameters, data) == pytest.approx(wanted, rel=1e-3, abs=1e-6)


def test_a_known_training_call_runs_no_checks_in_python(parameters, data, monkeypatch):
    wanted = gradients_of(kt, parameters, data)
    for module in (kt._conv, kt._conv_transpose, kt._embedding_bag, kt._roi):
        monkeypatch.delattr(module, "check_tensors")
    monkeypatch.delattr(kt._op.Op, "_launch")
    for got, before in zip(gradients_of(kt, parameters, data), wanted, strict=True):
        assert_close(got, before)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_repeated_convolution_has_the_same_gradients(has_bias, parameters, data):
    """From its third call on, one with no fused steps takes a shorter way through autograd."""

    def gradients(convolve, x, weight, bias):
        leaves = [x, weight, bias][: 2 + has_bias]
        output = convolve(*leaves, stride=2, padding=1)
        found = torch.autograd.grad(output.square().mean(), leaves, retain_graph=True)
        found += torch.autograd.grad(output.mean((2, 3)).sum(), weight, retain_graph=True)  # It is expanded.
        [slope] = torch.autograd.grad(output.square().mean(), x, create_graph=True)
        return *found, *torch.autograd.grad(slope.square().sum(), leaves)

    tensors = [data[0].requires_grad_(), *parameters[:2]]
    wanted = gradients(F.conv2d, *exactly(tensors, [])[0])
    for _ in range(3):
        for pair in zip(gradients(kt.conv2d, *tensors), wanted, strict=True):
            assert_close(*pair)
    output = kt.conv2d(*tensors[: 2 + has_bias], stride=2, padding=1)
    assert output.grad_fn.name() == "KstampConvolutionBackward"


def test_a_repeated_backward_launches_what_it_has_met(parameters, data, monkeypatch):
    x, weight = data[0].requires_grad_(), parameters[0]
    gradient = torch.ones_like(kt.conv2d(x, weight))
    for _ in range(3):
        wanted = torch.autograd.grad(kt.conv2d(x, weight), (x, weight), gradient)
    monkeypatch.delattr(kt._op.Op, "kernel")
    monkeypatch.delattr(kt._conv, "_convolve_as_written")
    assert all(map(torch.equal, torch.autograd.grad(kt.conv2d(x, weight), (x, weight), gradient), wanted))
    with torch.no_grad():
        assert kt.conv2d(x, weight).grad_fn is None


def test_a_repeated_backward_notices_what_has_changed(parameters, data, monkeypatch):
    x, weight = data[0].requires_grad_(), parameters[0]
    gradient = uniform(*kt.conv2d(x, weight).shape, dtype=x.dtype)

    def gradients(given, **options):
        return torch.autograd.grad(kt.conv2d(x, weight), (x, weight), given, **options)

    for _ in range(3):
        wanted = gradients(gradient)
    for got, before in zip(gradients(torch._neg_view(gradient)), wanted, strict=True):
        assert_close(got, -before)
    for got, before in zip(gradients(gradient[None], is_grads_batched=True), wanted, strict=True):
        assert_close(got[0], before)
    zeros = torch._efficientzerotensor(gradient.shape, dtype=x.dtype, device=DEVICE)
    assert not any(each.any() for each in gradients(zeros))
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.mT.contiguous(), lambda kept: kept.mT):
        for pair in zip(gradients(gradient), wanted, strict=True):
            assert_close(*pair)
    with Recorder() as recorder:
        gradients(gradient)
    assert len(recorder.calls) == 3

    plans = {}
    monkeypatch.setattr(kt._plans, "_plans", plans)
    for op in (kt._conv_ops.CONV_DATA, kt._conv_ops.CONV_WEIGHT):
        monkeypatch.setattr(op, "_checked_calls", op.new_table())
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    gradients(gradient)
    assert len(plans) == 2 and all(key.deterministic for key in plans)


def test_torch_compile(parameters, data):
    """Symbolic sizes take long to trace, and need no GPU."""
    torch.compiler.reset()
    options = {"backend": "inductor"} if ON_GPU else {"backend": "aot_eager", "dynamic": True}
    loss = torch.compile(lambda *given: loss_of(kt, *given), fullgraph=True, **options)
    gradients = torch.autograd.grad(loss(parameters, data), parameters)
    for got, wanted in zip(gradients, gradients_of(THEIRS, *exactly(parameters, data)), strict=True):
        assert_close(got, wanted)


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "kstamp":
            self.calls.setdefault(op, arguments)
        return op(*arguments, **options or {})


def test_opcheck(parameters, data):
    with Recorder() as recorder:
        gradients_of(kt, parameters, data)
    assert len(recorder.calls) == 11
    for op, arguments in recorder.calls.items():
        is_differentiable = "conv" in op.name() or "backward" not in op.name()
        leaves = [
            value.detach().requires_grad_(
                is_differentiable and value.is_floating_point() and value is not data[1]
            )
            if isinstance(value, torch.Tensor)
            else value
            for value in arguments
        ]
        torch.library.opcheck(op, tuple(leaves))


def test_ops_that_were_traced_for_inference_have_gradients(parameters, data):
    (images, boxes, words, offsets, _), table = data, parameters[4]
    images.requires_grad_()
    pairs = [
        (torch.ops.kstamp.roi_pool(images, boxes, [2, 2], 1.0), vision.roi_pool(images, boxes, 2), images),
        (
            torch.ops.kstamp.embedding_bag(table, words, offsets, None, "max", False, None),
            F.embedding_bag(words, table, offsets, mode="max"),
            table,
        ),
    ]
    for ours, theirs, leaf in pairs:
        assert_close(*(torch.autograd.grad(output.sum(), leaf)[0] for output in (ours, theirs)))


def test_autocast_gives_the_gradients_of_the_cast_operands(parameters, data):
    def gradients(cast):
        weight, bias, up = (cast(tensor) for tensor in parameters[:3])
        output = kt.conv_transpose2d(kt.conv2d(cast(data[0]), weight, bias, 2, 1), up, None, 2)
        assert output.dtype == torch.bfloat16
        return torch.autograd.grad(output.sum(), parameters[:3])

    plan_together([lambda: gradients(torch.Tensor.bfloat16)])
    wanted = gradients(torch.Tensor.bfloat16)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert all(map(torch.equal, gradients(lambda tensor: tensor), wanted))


@needs_gpu
def test_a_graph_replays_a_backward_on_new_values(parameters, data):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        gradients_of(kt, parameters, data)
    torch.cuda.synchronize()
    gradients, replay = replayed(lambda: gradients_of(kt, parameters, data))
    data[0].neg_()
    replay()
    for got, wanted in zip(gradients, gradients_of(THEIRS, *exactly(parameters, data)), strict=True):
        assert_close(got, wanted)
