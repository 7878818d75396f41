"""Training through the `torch.compile` back end. Without a GPU, Inductor's C++ stands in for its Triton."""

import copy
import re

import pytest
from model_support import build, compiled, fresh_dynamo, pytorch_ops  # noqa: F401
from torch_support import (
    DEVICE,
    F,
    assert_close,
    channels_last,
    exact_f32,  # noqa: F401
    kt,
    nn,
    torch,
    uniform,
)

inductor_utils = pytest.importorskip("torch._inductor.utils")
IN_INDUCTOR = "Inductor compiles it"
forward_ad = torch.autograd.forward_ad


def residual_block(self, x):
    y = self.relu_(self.bn(self.stem(x)))
    return self.b(self.down(y).relu()) + self.a(self.a(y) + y)[..., ::2, ::2]


def residual_model():
    layers = {"stem": nn.Conv2d(3, 4, 3, padding=1, bias=False), "down": nn.Conv2d(4, 4, 1, 2)}
    return build(residual_block, **layers).train()


def two_convolutions(self, x):
    return self.b(self.a(x))


def image(batch=2, channels=4):
    return uniform(batch, channels, 4, 4)


def gradients(model, x):
    """The output, and the gradients of the input and of the parameters that it depends on."""
    x = x.detach().requires_grad_()
    output = model(x)
    found = torch.autograd.grad(output.square().mean(), [x, *model.parameters()], allow_unused=True)
    return [output, *(gradient for gradient in found if gradient is not None)]


def assert_all_close(got, wanted, tolerance=None):
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, tolerance)


def assert_trains_alike(model, x, **options):
    fast = compiled(copy.deepcopy(model), **options)
    with pytorch_ops() as ops:
        got = gradients(fast, x)
    assert_all_close(got, gradients(model, x))
    assert "_convolution" not in ops
    return fast


def test_training_follows_pytorchs(monkeypatch):
    def train(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
        for _ in range(100):
            optimizer.zero_grad()
            losses.append(F.mse_loss(model(x), target))
            losses[-1].backward()
            optimizer.step()
        return [torch.stack(losses), *model.parameters(), *(buffer.float() for buffer in model.buffers())]

    batches, select = [], kt._plans._select
    monkeypatch.setattr(kt._plans, "_plans", {})
    monkeypatch.setattr(kt._plans, "_select", lambda keys: batches.append(keys) or select(keys))
    model, x, target = residual_model(), image(channels=3), uniform(2, 4, 2, 2)
    fast = compiled(copy.deepcopy(model))
    got, (forward, backward) = inductor_utils.run_and_get_code(train, fast)
    wanted = train(model)
    assert wanted[0][-1] < wanted[0][0] / 3
    assert_all_close(got, wanted, 1e-3)

    assert kt.fusions(fast) == {"a": (), "b": (), "stem": (), "down": ("bias",)}
    assert f"bn: batch_norm: a gradient is recorded, so {IN_INDUCTOR}" in kt.explain(fast)
    assert not re.search(r"(?m)^ +buf\d+ = \S+convolution", forward + backward)
    fused = set(re.findall(r"= extern_kernels.kstamp_conv_backward_data_fused\(.*'(\w+)'", backward))
    assert fused == {"add", "relu_backward"}
    # Each pass compiles all of its kernels at once, and they read dense channels-last tensors.
    assert len(batches) == 2
    assert all("channels_last" in key.row and "strides" not in key.row for keys in batches for key in keys)


def test_a_double_backward_leaves_the_statistics_and_hooks_alone():
    def penalize(model):
        x, hooked = image(channels=3).requires_grad_(), []
        x.register_hook(hooked.append)
        output = model(x)
        [slope] = torch.autograd.grad(output.square().mean(), x, create_graph=True)
        (output.mean() + slope.square().sum()).backward()
        return [*hooked, *(p.grad for p in model.parameters()), model.bn.running_var]

    plain, results = residual_model(), []
    for model in (compiled(copy.deepcopy(plain)), plain):
        torch.manual_seed(0)
        results.append(penalize(model))
    assert_all_close(*results)


def test_a_graph_is_retained_after_one_that_was_not():
    model, x = compiled(residual_model()), image(channels=3)
    model(x).sum().backward()
    loss, weight = model(x).square().mean(), model.stem.weight
    first = torch.autograd.grad(loss, weight, retain_graph=True)
    assert torch.equal(first[0], torch.autograd.grad(loss, weight)[0])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
def test_autocast_with_a_changing_batch_and_image_size(layout):
    def forward(self, x):
        with torch.autocast(DEVICE, torch.bfloat16):
            return self.b(self.a(x).relu()) + x.size()[0]

    model = build(forward).to(memory_format=layout)
    fast = compiled(copy.deepcopy(model), dynamic=True)
    for shape, stance in (((2, 4, 3, 5), "default"), ((3, 4, 6, 2), "fail_on_recompile")):
        x = uniform(*shape).contiguous(memory_format=layout)
        with torch.compiler.set_stance(stance):
            got, wanted = gradients(fast, x), gradients(model, x)
        assert_all_close(got, wanted, 1.6e-2)
        assert got[0].stride() == wanted[0].stride()
    assert IN_INDUCTOR in kt.explain(fast)


def test_other_ranks_and_transposed_convolutions():
    def forward(self, x):
        y = self.up(x)
        return self.line(y.flatten(2)).view(y.shape) + self.volume(y[..., None])[..., 0]

    layers = {
        "up": nn.ConvTranspose2d(4, 2, 2, (2, 1), output_padding=1, dilation=(1, 2), groups=2),
        "line": nn.Conv1d(2, 2, 3, padding=1, bias=False),
        "volume": nn.Conv3d(2, 2, 1, bias=False),
    }
    assert IN_INDUCTOR in kt.explain(assert_trains_alike(build(forward, **layers), image()))


def test_a_head_that_the_loss_leaves_out_gets_no_gradient():
    fast = compiled(build(lambda self, x: (self.a(x), self.b(x))))
    fast(channels_last(image()))[1].sum().backward()
    assert fast.a.weight.grad is None and fast.b.weight.grad is not None


def with_dropout(self, x):
    return F.dropout(self.a(x).sum((2, 3)))


def test_a_double_backward_that_cannot_be_right_is_refused():
    x = channels_last(image()).requires_grad_()
    with pytest.raises(RuntimeError, match='random numbers.*"inductor": False'):
        torch.autograd.grad(compiled(build(with_dropout))(x).sum(), x, create_graph=True)
    output = compiled(build(with_dropout), options={"inductor": False})(x)
    assert torch.autograd.grad(output.sum(), x, create_graph=True)[0].requires_grad

    fast = compiled(build(two_convolutions))
    output = fast(x)
    fast.b.weight.detach().neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation|changed in place"):
        torch.autograd.grad(output.sum(), x, create_graph=True)


def test_forward_mode_runs_the_graph_as_written():
    model, x, tangent = build(two_convolutions), channels_last(image()).requires_grad_(), image()
    fast = compiled(model)
    fast(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, channels_last(tangent))
        assert_close(*(forward_ad.unpack_dual(each(dual)).tangent for each in (fast, model)))


def test_a_hook_sees_the_gradient_of_an_activation():
    def gradient_of_features(model, call):
        features = []
        model.a.register_forward_hook(lambda module, inputs, output: features.append(output))
        return torch.autograd.grad(call(x).sum(), features)

    x, first, second = image(), build(two_convolutions), build(two_convolutions)
    assert_all_close(gradient_of_features(first, compiled(first)), gradient_of_features(second, second))
    assert "computed from another" in kt.explain(first)


def checkpointed(self, x):
    return self.b(torch.utils.checkpoint.checkpoint(self.a, x, use_reentrant=False))


def writes_a_buffer(self, x):
    return self.a(x * self.bn.running_var.mul_(2)[0])


def draws_for_nothing(self, x):
    torch.rand_like(x)
    return self.a(x)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (checkpointed, "cannot see what tag_activation_checkpoint does"),
        (writes_a_buffer, "writes to one of its inputs"),
        (draws_for_nothing, "unused random draw"),
        (lambda self, x: torch.linalg.inv(self.a(x) + 9 * torch.eye(4, device=DEVICE)), "linear algebra"),
    ],
)
def test_what_inductor_would_change_runs_as_written(forward, reason):
    explanation = kt.explain(assert_trains_alike(build(forward), image()))
    assert reason in explanation and IN_INDUCTOR not in explanation


def test_inductor_can_be_asked_for():
    model = build(lambda self, x: checkpointed(self, x).tanh())
    assert IN_INDUCTOR in kt.explain(assert_trains_alike(model, image(), options={"inductor": True}))


def test_a_head_on_a_frozen_network_keeps_its_fusions():
    model = build(lambda self, x: self.head(self.a(x).relu()), head=nn.Linear(4, 2))
    model.a.requires_grad_(False)
    fast = compiled(model)
    assert fast(image()).requires_grad and kt.fusions(fast)["a"] == ("relu",)


def test_a_failure_of_inductor_warns_and_trains_without_it(monkeypatch):
    def fail(*_):
        raise OSError("no C compiler")

    monkeypatch.setattr("torch._inductor.graph.GraphLowering.compile_to_module", fail)
    with pytest.warns(UserWarning, match="Inductor failed.*no C compiler"):
        fast = assert_trains_alike(build(lambda self, x: self.a(x).cos()), image())
    assert "Inductor failed" in kt.explain(fast)


def test_plain_torch_compile_keeps_its_own_convolutions():
    """Though Inductor's caches hold kstamp's code for the same graph."""
    model, x = build(two_convolutions), channels_last(image()).requires_grad_()
    for backend, is_pytorchs in ((compiled, False), (torch.compile, True), (compiled, False)):
        torch.compiler.reset()
        with pytorch_ops() as ops:
            backend(model)(x)
        assert ("_convolution" in ops) == is_pytorchs


def added_in_place(self, x):
    y = self.a(x)
    y.add_(self.b(x))
    return y, self.c(x)


def written_in_slices(self, x):
    y = x.new_zeros(2, 8, 4, 4)
    y[:, :4], y[:, 4:] = self.a(x), self.b(x)
    return y, self.c(x)


def detached(self, x):
    return self.a(x) + self.b(x).detach(), self.b(x) + self.c(x)


def with_no_derivative(self, x):
    return self.a(x), self.b(x) // 2 + self.c(x)


@pytest.mark.filterwarnings("ignore:kstamp. Inductor failed")
@pytest.mark.parametrize("forward", [added_in_place, written_in_slices, detached, with_no_derivative])
def test_one_of_two_results_reaches_the_same_parameters(forward):
    model, x = build(forward, **{name: nn.Conv2d(4, 4, 1) for name in "abc"}), image()
    fast = compiled(copy.deepcopy(model))
    for each in (model, fast):
        each(x)[0].square().mean().backward()
    for ours, theirs in zip(fast.parameters(), model.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_close(ours.grad, theirs.grad)


def test_a_lookup_by_indices_runs_as_written():
    def forward(self, x, indices):
        return self.a(x) + self.table(indices)

    fast = compiled(build(forward, table=nn.Embedding(5, 4)))
    fast(image(), torch.tensor([1], device=DEVICE))
    assert "must not be negative" in kt.explain(fast)
