"""Gradients beside PyTorch's and torchvision's in f64, on the forward tests' random problems and more."""

import functools
import inspect
import itertools
import math
import random
from dataclasses import dataclass

import pytest
from test_torch_conv import ACTIVATIONS, random_case
from test_torch_gather import bag_case, roi_case, vision
from torch_support import (
    DEVICE,
    FLOATS,
    ON_GPU,
    TOLERANCES,
    F,
    as_view,
    assert_close,
    channels_last,
    exact,
    exact_f32,  # noqa: F401
    kt,
    plan_together,
    strides_that_matter,
    torch,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@dataclass
class Case:
    """Both functions take `tensors`, all of which have a gradient."""

    ours: object
    theirs: object
    tensors: list
    gradient: object

    def run(self, needed=None):
        """The output, and the gradients of the tensors that need one."""
        needed = needed or [True] * len(self.tensors)
        leaves = [t.detach().requires_grad_(wanted) for t, wanted in zip(self.tensors, needed, strict=True)]
        output = self.ours(*leaves)
        needing = [leaf for leaf in leaves if leaf.requires_grad]
        return output.detach(), *torch.autograd.grad(output, needing, self.gradient)

    def reference(self):
        leaves = [exact(tensor).detach().requires_grad_() for tensor in self.tensors]
        output = self.theirs(*leaves)
        return output.detach(), *torch.autograd.grad(output, leaves, exact(self.gradient))


def random_gradient(shape, dtype, draw):
    if draw.random() < 0.2:
        return uniform(*shape[1:], dtype=dtype).expand(shape)
    return as_view(uniform(*shape, dtype=dtype), draw, draw.random() < 0.5)


def conv_gradients(seed):
    call, bare, wanted = random_case(seed)
    given = dict(zip(("input", "weight", "bias"), call.args, strict=True)) | call.keywords
    tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}

    def before_activation(*values):
        named = dict(zip(tensors, values, strict=True))
        y = bare.func(named["input"], named["weight"], named.get("bias"), **bare.keywords)
        by_channel = (-1, *[1] * (named["weight"].dim() - 2))
        y = y * named["scale"].view(by_channel) if "scale" in named else y
        y = y + named["shift"].view(by_channel) if "shift" in named else y
        return y + named.get("residual", 0)

    gradient = random_gradient(wanted.shape, call.args[0].dtype, random.Random(seed))
    if given["activation"] is not None:
        # Where a derivative jumps, a rounding may choose either side.
        size = before_activation(*map(exact, tensors.values())).abs()
        gradient = gradient * ((size > 1e-4) & ((size - 3).abs() > 0.05)).to(DEVICE)
    return Case(
        lambda *values: call.func(**given | dict(zip(tensors, values, strict=True))),
        lambda *values: ACTIVATIONS[given["activation"]](before_activation(*values)),
        list(tensors.values()),
        gradient,
    )


def transposed_gradients(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rank, dtype = (2, 1, 2, 3, 2)[seed % 5], FLOATS[seed % 4]
    groups, group_in, group_out = draw.choice([1, 1, 2, 8]), draw.choice([1, 3, 16]), draw.choice([1, 5, 32])
    kernel, stride, dilation = ([draw.randint(1, most) for _ in range(rank)] for most in (4, 3, 3))
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = [draw.randrange(2) for _ in range(rank)]
    options["output_padding"] = [draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
    last = draw.random() < 0.5
    x = uniform(draw.randint(1, 3), groups * group_in, *(draw.randint(3, 5) for _ in kernel), dtype=dtype)
    x = as_view(x, draw, last)
    weight = uniform(groups * group_in, group_out, *kernel, dtype=dtype, scale=group_in**-0.5)
    tensors = [x[0] if draw.random() < 0.2 else x, as_view(weight, draw, last != (draw.random() < 0.2))]
    tensors += [as_view(uniform(groups * group_out, dtype=dtype), draw)] if draw.random() < 0.6 else []
    ours, theirs = (functools.partial(getattr(home, f"conv_transpose{rank}d"), **options) for home in (kt, F))
    shape = theirs(*map(exact, tensors)).shape
    return Case(ours, theirs, tensors, random_gradient(shape, dtype, draw))


def bag_gradients(seed):
    call, wanted, _ = bag_case(seed)
    indices, table = call.args
    options = dict(call.keywords)
    tensors = [table, *([options.pop("per_sample_weights")] if "per_sample_weights" in options else [])]
    on_cpu = {name: exact(value) for name, value in options.items()}
    return Case(
        lambda table, weights=None: kt.embedding_bag(indices, table, per_sample_weights=weights, **options),
        lambda table, weights=None: F.embedding_bag(
            exact(indices), table, per_sample_weights=weights, **on_cpu
        ),
        tensors,
        random_gradient(wanted.shape, table.dtype, random.Random(seed)),
    )


def roi_gradients(seed):
    call, wanted, _ = roi_case(seed)
    x, boxes, *options = call.args
    # The edges of RoI pool's bins depend on the type that they are worked out in.
    dtype = wanted.dtype if call.func is kt.roi_pool else torch.float64
    on_cpu = [b.to("cpu", dtype) for b in boxes] if isinstance(boxes, list) else boxes.to("cpu", dtype)
    return Case(
        lambda x: call.func(x, boxes, *options),
        lambda x: getattr(vision, call.func.__name__)(x.to(dtype), on_cpu, *options).double(),
        [x],
        random_gradient(wanted.shape, x.dtype, random.Random(seed)),
    )


COUNTS = {
    conv_gradients: 48 if ON_GPU else 4,
    transposed_gradients: 24 if ON_GPU else 2,
    bag_gradients: 24 if ON_GPU else 4,
    roi_gradients: 24 if ON_GPU else 2,
}
RANDOM = [(make, seed) for make, count in COUNTS.items() for seed in range(count)]


@functools.cache
def random_gradients(make, seed):
    torch.manual_seed(seed)
    return make(seed)


@pytest.fixture(scope="module")
def compiled():
    plan_together([random_gradients(*key).run for key in RANDOM])


def assert_agrees(case, results, wanted):
    """Each may be off by a rounding of its largest value, or of what a sum of so many terms usually is."""
    for got, reference in zip(results, wanted, strict=True):
        size = max(reference.abs().max().item(), math.sqrt(case.gradient.numel() / reference.numel() / 3))
        tolerance = max(TOLERANCES[got.dtype], TOLERANCES[case.gradient.dtype])
        assert_close(exact(got) / size, reference / size, tolerance)


@pytest.mark.parametrize(("make", "seed"), RANDOM)
def test_random_problems(make, seed, compiled):
    case = random_gradients(make, seed)
    wanted = case.reference()
    assert_agrees(case, case.run(), wanted)
    for one in range(len(case.tensors)):
        _, gradient = case.run([place == one for place in range(len(case.tensors))])
        assert gradient.dtype == case.tensors[one].dtype
        assert_agrees(case, [gradient], [wanted[1 + one]])


def doubles(*shapes):
    torch.manual_seed(0)
    return [uniform(*shape, dtype=torch.float64).requires_grad_() for shape in shapes]


INDICES = torch.tensor([0, 3, 3, 1, 4, 2]).to(DEVICE)
OFFSETS = torch.tensor([0, 2, 2]).to(DEVICE)
BOXES = torch.tensor([[0, 0.3, 0.6, 2.9, 2.2], [1, -1, 1.2, 2.4, 5]], dtype=torch.float64).to(DEVICE)
X, WEIGHT, Y, VECTOR = (2, 2, 4, 4), (2, 2, 2, 2), (2, 2, 2, 2), (2,)
# The convolutions are all one problem, so they share their kernels.
TWICE_DIFFERENTIABLE = {
    "conv": (lambda x, w, b: kt.conv2d(x, w, b, 2), [X, WEIGHT, VECTOR]),
    "fused": (
        lambda x, w, b, s, t, r: kt.conv2d(x, w, b, 2, scale=s, shift=t, residual=r, activation="silu"),
        [X, WEIGHT, VECTOR, VECTOR, VECTOR, Y],
    ),
    "transposed": (lambda y, w, b: kt.conv_transpose2d(y, w, b, 2), [Y, WEIGHT, VECTOR]),
    "input": (lambda w, y: kt.conv2d_input(X, w, y, 2), [WEIGHT, Y]),
    "weight": (lambda x, y: kt.conv2d_weight(x, WEIGHT, y, 2), [X, Y]),
}
ONCE_DIFFERENTIABLE = {
    "sum": (
        lambda t, w: kt.embedding_bag(INDICES, t, OFFSETS, mode="sum", per_sample_weights=w, padding_idx=1),
        [(5, 3), (6,)],
    ),
    "mean": (lambda t: kt.embedding_bag(INDICES, t, OFFSETS, padding_idx=1), [(5, 3)]),
    "max": (lambda t: kt.embedding_bag(INDICES, t, OFFSETS, mode="max"), [(5, 3)]),
    "pool": (lambda x: kt.roi_pool(x, BOXES, 2), [X]),
    "align": (lambda x: kt.roi_align(x, BOXES, 2), [X]),
}
SMALL = TWICE_DIFFERENTIABLE | ONCE_DIFFERENTIABLE


def summed(function, shapes):
    return Case(lambda *tensors: function(*tensors).sum(), None, doubles(*shapes), None)


@pytest.fixture(scope="module")
def small_compiled():
    plan_together([summed(*call).run for call in SMALL.values()])


@pytest.mark.parametrize("name", SMALL)
def test_gradcheck(name, small_compiled):
    function, shapes = SMALL[name]
    assert torch.autograd.gradcheck(function, doubles(*shapes), nondet_tol=1e-12, fast_mode=not ON_GPU)


@pytest.mark.parametrize("name", SMALL)
def test_gradients_that_lie_in_no_memory(name, small_compiled):
    """`sgn` passes zeros back that have no address, and a vectorised Jacobian a batch that has none."""
    function, shapes = SMALL[name]
    tensors = doubles(*shapes)
    for gradient in torch.autograd.grad(function(*tensors).sgn().sum(), tensors):
        assert not gradient.any()

    output = function(*tensors)
    batch = uniform(2, *output.shape, dtype=torch.float64)
    one_by_one = [torch.autograd.grad(output, tensors, each, retain_graph=True) for each in batch]
    together = torch.autograd.grad(output, tensors, batch, is_grads_batched=True)
    for got, *wanted in zip(together, *one_by_one, strict=True):
        assert_close(got, torch.stack(wanted))


@pytest.mark.parametrize("name", TWICE_DIFFERENTIABLE)
def test_a_convolutions_double_backward(name, small_compiled):
    function, shapes = SMALL[name]
    assert torch.autograd.gradgradcheck(function, doubles(*shapes), nondet_tol=1e-12, fast_mode=not ON_GPU)


@pytest.mark.parametrize("name", ONCE_DIFFERENTIABLE)
def test_any_other_double_backward_raises(name, small_compiled):
    function, shapes = SMALL[name]
    tensors = doubles(*shapes)
    for gradient in torch.autograd.grad(function(*tensors).square().sum(), tensors, create_graph=True):
        with pytest.raises(NotImplementedError, match="has no gradient"):
            gradient.sum().backward(retain_graph=True)


def test_every_activations_gradient():
    """A negative slope hides from the output which side an input was on."""
    activations = ACTIVATIONS | {("leaky_relu", -0.5): lambda y: F.leaky_relu(y, -0.5)}
    if not ON_GPU:
        activations = {name: activations[name] for name in ("relu6", "sigmoid", ("leaky_relu", -0.5))}
    x, weight, gradient = (tensor.detach() * 3 for tensor in doubles(X, WEIGHT, Y))
    cases = [
        Case(
            functools.partial(kt.conv2d, stride=2, activation=name),
            lambda x, weight, apply=apply: apply(F.conv2d(x, weight, stride=2)),
            [x, weight],
            gradient,
        )
        for name, apply in activations.items()
    ]
    plan_together([case.run for case in cases])
    for case in cases:
        assert_agrees(case, case.run(), case.reference())


def test_output_padding_may_reach_the_stride():
    x, weight, bias = (tensor.detach() for tensor in doubles((1, 2, 3), (2, 2, 2), VECTOR))
    options = {"output_padding": 2, "dilation": 3}
    wanted = F.conv_transpose1d(exact(x), exact(weight), exact(bias), **options)
    assert_close(kt.conv_transpose1d(x, weight, bias, **options), wanted)


def layout_case(rank, last):
    lay_out = channels_last if last else torch.Tensor.contiguous
    x, weight = lay_out(uniform(2, 4, *[5] * rank)), lay_out(uniform(8, 4, *[2] * rank, scale=0.3))
    gradient = uniform(2, 8, *[4] * rank, scale=0.1)

    def results(functional, grad):
        leaves = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
        return (
            *torch.autograd.grad(getattr(functional, f"conv{rank}d")(*leaves), leaves, gradient),
            getattr(functional, f"conv_transpose{rank}d")(gradient, weight),
            getattr(grad, f"conv{rank}d_input")(x.shape, weight, gradient),
            getattr(grad, f"conv{rank}d_weight")(x, weight.shape, gradient),
        )

    return results


def test_gradients_and_their_layouts_are_pytorchs():
    kinds = itertools.product([1, 2, 3], [False, True]) if ON_GPU else [(2, True)]
    cases = {kind: layout_case(*kind) for kind in kinds}
    plan_together([functools.partial(results, kt, kt) for results in cases.values()])
    for kind, results in cases.items():
        for got, wanted in zip(results(kt, kt), results(F, torch.nn.grad), strict=True):
            assert_close(got, wanted)
            assert strides_that_matter(got) == strides_that_matter(wanted), kind


@pytest.mark.parametrize(
    "name", [f"conv{rank}d_{part}" for rank in (1, 2, 3) for part in ("input", "weight")]
)
def test_the_arguments_are_pytorchs(name):
    def arguments(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert arguments(getattr(kt, name)) == arguments(getattr(torch.nn.grad, name))


BAD_CALLS = {
    "channels": lambda conv, grad, x, w: conv.conv_transpose2d(x[:, :3], w),
    "axes": lambda conv, grad, x, w: conv.conv_transpose2d(x[0, 0], w),
    "bias": lambda conv, grad, x, w: conv.conv_transpose2d(x, w, w.flatten()),
    "types": lambda conv, grad, x, w: conv.conv_transpose2d(x, w.double()),
    "groups": lambda conv, grad, x, w: conv.conv_transpose2d(x, w, groups=3),
    "named padding": lambda conv, grad, x, w: conv.conv_transpose2d(x, w, padding="same"),
    "output_padding": lambda conv, grad, x, w: conv.conv_transpose2d(x, w, stride=2, output_padding=2),
    "no output": lambda conv, grad, x, w: conv.conv_transpose2d(x, w, padding=5),
    "input_size": lambda conv, grad, x, w: grad.conv2d_input((2, 6, 9, 9), w, x),
    "input_size's axes": lambda conv, grad, x, w: grad.conv2d_input((8, 8), w, x),
    "weight_size": lambda conv, grad, x, w: grad.conv2d_weight(x, (4, 4, 2, 2), x),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_errors_are_pytorchs(name):
    x, weight = uniform(2, 4, 6, 6), uniform(4, 6, 3, 3)
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        BAD_CALLS[name](F, torch.nn.grad, x.cpu(), weight.cpu())
    with pytest.raises(theirs.type, match=r"2d\w*: "):
        BAD_CALLS[name](kt, kt, x, weight)


def test_nothing_in_gives_zeros():
    none = INDICES[:0]
    calls = [
        (lambda x, w, b: kt.conv2d(x[:0], w, b, 2), [X, WEIGHT, VECTOR]),
        (lambda y, w, b: kt.conv_transpose2d(y[:0], w, b, 2), [Y, WEIGHT, VECTOR]),
        (lambda t: kt.embedding_bag(none, t, none), [(5, 3)]),
        (lambda t: kt.embedding_bag(none, t, OFFSETS * 0, mode="max"), [(5, 3)]),
        (lambda t, w: kt.embedding_bag(INDICES, t, none, mode="sum", per_sample_weights=w), [(5, 3), (6,)]),
        (lambda x: kt.roi_pool(x, BOXES[:0], 2), [X]),
        (lambda x: kt.roi_align(x, BOXES[:0], 2), [X]),
    ]
    cases = [summed(*call) for call in calls]
    plan_together([case.run for case in cases])
    for case in cases:
        for gradient, tensor in zip(case.run()[1:], case.tensors, strict=True):
            assert torch.equal(gradient, torch.zeros_like(tensor))


@pytest.mark.parametrize("name", ["roi_pool", "roi_align"])
def test_boxes_get_no_gradient_as_in_torchvision(name):
    for home in (vision, kt):
        for x in (doubles(X)[0], doubles(X)[0].detach()):
            boxes = BOXES.clone().requires_grad_()
            getattr(home, name)(x, boxes, 2).sum().backward()
            assert boxes.grad is None and (x.grad is not None) == x.requires_grad


def crowded_cases():
    """Many terms meet in each element of a gradient."""
    count, channels = (1000, 32) if ON_GPU else (40, 2)
    boxes = torch.tensor([[0, 0.4, 0.7, 3.1, 2.6]]).repeat(count, 1).to(DEVICE)
    indices = (torch.arange(4 * count) % 3).to(DEVICE).view(count, 4)
    x, weight = uniform(count // 20, channels, 6, 6), uniform(channels, channels, 3, 3, scale=0.1)

    def beside(like, tensor):
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    calls = {
        "conv": (lambda home, x, w: home.conv2d(x, w), F, [x, weight]),
        "sum": (
            lambda home, t: home.embedding_bag(beside(t, indices), t, mode="sum"),
            F,
            [uniform(4, channels)],
        ),
        "max": (
            lambda home, t: home.embedding_bag(beside(t, indices), t, mode="max"),
            F,
            [uniform(4, channels)],
        ),
        "pool": (lambda home, x: home.roi_pool(x, beside(x, boxes), 2), vision, [x[:1]]),
        "align": (lambda home, x: home.roi_align(x, beside(x, boxes), 2), vision, [x[:1]]),
    }
    return {
        name: Case(
            functools.partial(call, kt),
            functools.partial(call, home),
            tensors,
            uniform(*call(home, *map(exact, tensors)).shape),
        )
        for name, (call, home, tensors) in calls.items()
    }


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


def test_deterministic_gradients_repeat_bit_for_bit(deterministic):
    torch.manual_seed(0)
    cases = crowded_cases()
    deterministic(True)
    plan_together([case.run for case in cases.values()])
    for name, case in cases.items():
        first = case.run()
        assert_agrees(case, first, case.reference())
        for _ in range(20 if ON_GPU else 1):
            assert all(map(torch.equal, case.run(), first)), name


@pytest.mark.parametrize("name", ["conv", "sum", "max", "pool", "align"])
def test_determinism_is_read_when_the_backward_runs(name, deterministic, monkeypatch):
    function, shapes = SMALL[name]
    tensors = doubles(*shapes)
    output = function(*tensors)
    for module in (kt._conv_ops, kt._embedding_bag_ops, kt._roi_ops):
        for op in vars(module).values():
            if isinstance(op, kt._op.Op):
                monkeypatch.setattr(op, "_checked_calls", op.new_table())
    output.sum().backward(retain_graph=True)

    plans = {}
    monkeypatch.setattr(kt._plans, "_plans", plans)
    if name == "conv":
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    else:
        deterministic(True)
    output.sum().backward()
    assert plans and all(key.deterministic for key in plans)
    assert all(plan.precision()["deterministic"] for plan in plans.values())


def test_sums_past_the_range_of_f16_leave_gradients_finite():
    x = torch.full((1, 8, 1, 2), 200.0, dtype=torch.float16, device=DEVICE, requires_grad=True)
    weight = torch.full((1, 8, 1, 1), 100.0, dtype=torch.float16, device=DEVICE)
    scale = torch.tensor([2.0**-10], device=DEVICE, requires_grad=True)
    output = kt.conv2d(x, weight, scale=scale)
    assert output.flatten().tolist() == [156.25] * 2
    assert torch.autograd.grad(output.sum(), scale)[0].item() == 320_000
    assert not torch.autograd.grad(kt.conv2d(x, -weight, activation="silu").sum(), x)[0].any()


def test_a_transposed_convolution_may_have_an_empty_output():
    tensors = [uniform(*shape).requires_grad_() for shape in [(1, 2, 2, 5), (2, 1, 3, 3), (2,)]]
    output = kt.conv_transpose2d(*tensors, padding=(2, 0), groups=2)
    assert output.shape == (1, 2, 0, 7)
    for tensor, gradient in zip(tensors, torch.autograd.grad(output.sum(), tensors), strict=True):
        assert torch.equal(gradient, torch.zeros_like(tensor))
    with pytest.raises(RuntimeError, match=r"an output of \[-2, 7\]"):
        kt.conv_transpose2d(*tensors, padding=(3, 0), groups=2)
