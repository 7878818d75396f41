"""The convolutions beside PyTorch's."""

import functools
import inspect
import math
import random

import pytest
from torch_support import (
    FLOATS,
    ON_GPU,
    F,
    as_view,
    assert_close,
    channels_last,
    compile_together,
    exact,
    exact_f32,  # noqa: F401
    kt,
    plan_count,
    strides_that_matter,
    torch,
    uniform,
)

SEEDS = range(48 if ON_GPU else 16)
ACTIVATIONS = {
    None: lambda y: y,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    ("leaky_relu", 0.2): lambda y: F.leaky_relu(y, 0.2),
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "hardswish": F.hardswish,
}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@functools.cache
def random_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    rank, dtype = (2, 1, 2, 3, 2)[seed % 5], FLOATS[seed % 4]
    groups = draw.choice([1, 1, 1, 2, 8])
    group_in, filters = draw.choice([1, 3, 8, 32]), groups * draw.choice([1, 5, 16])
    kernel = [draw.choice([1, 2, 3]) for _ in range(rank)]
    padding = draw.choice(["same", "valid", 1, tuple(draw.randrange(3) for _ in range(rank))])
    stride = 1 if padding == "same" else draw.choice([1, 2, [draw.choice([1, 3]) for _ in range(rank)]])
    geometry = {"stride": stride, "padding": padding, "dilation": draw.choice([1, (2,)]), "groups": groups}
    last = draw.random() < 0.5
    x = uniform(draw.choice([1, 2, 3]), groups * group_in, *(draw.randint(5, 9) for _ in kernel), dtype=dtype)
    x = as_view(x, draw, last)
    weight = uniform(filters, group_in, *kernel, dtype=dtype, scale=(group_in * math.prod(kernel)) ** -0.5)
    tensors = [x[0] if draw.random() < 0.2 else x, as_view(weight, draw, last != (draw.random() < 0.2))]
    tensors.append(as_view(uniform(filters, dtype=dtype), draw) if draw.random() < 0.5 else None)

    wanted = getattr(F, f"conv{rank}d")(*map(exact, tensors), **geometry)
    epilogue = {"activation": draw.choice(list(ACTIVATIONS))}
    for name, apply in (("scale", torch.mul), ("shift", torch.add)):
        if draw.random() < 0.5:
            epilogue[name] = uniform(filters, dtype=draw.choice([dtype, torch.float32]))
            wanted = apply(wanted, exact(epilogue[name]).view(-1, *[1] * rank))
    if draw.random() < 0.5:
        shape = draw.choice([wanted.shape, wanted.shape, (filters, *[1] * rank)])
        epilogue["residual"] = as_view(uniform(*shape, dtype=dtype), draw, draw.random() < 0.5)
        wanted = wanted + exact(epilogue["residual"])
    ours = functools.partial(getattr(kt, f"conv{rank}d"), *tensors, **geometry, **epilogue)
    theirs = functools.partial(getattr(F, f"conv{rank}d"), *tensors, **geometry)
    return ours, theirs, ACTIVATIONS[epilogue["activation"]](wanted)


@pytest.fixture(scope="module")
def compiled():
    compile_together([random_case(seed)[0] for seed in SEEDS])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_arguments(seed, compiled):
    ours, _, wanted = random_case(seed)
    first = ours()
    assert first.dtype == ours.args[0].dtype
    assert_close(first, wanted)
    again = ours()
    assert torch.equal(again, first) and again.stride() == first.stride()


@pytest.mark.skipif(not ON_GPU, reason="the CPU's convolutions lay their outputs out otherwise")
def test_outputs_are_laid_out_as_pytorchs(compiled):
    layouts = {seed: [strides_that_matter(call()) for call in random_case(seed)[:2]] for seed in SEEDS}
    assert {seed: pair for seed, pair in layouts.items() if pair[0] != pair[1]} == {}


def test_the_guess_at_a_layout_is_pytorchs():
    draw = random.Random(0)
    for _ in range(500):
        shape = [draw.choice([1, 2, 3]) for _ in range(draw.choice([4, 5]))]
        tensor = as_view(torch.zeros(shape), draw, draw.random() < 0.5)
        wanted = torch.ops.aten.is_strides_like_format(
            tensor, torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        )
        assert kt._conv_ops.looks_channels_last(tensor.shape, tensor.stride()) == wanted


def test_the_arguments_are_pytorchs():
    for function in (kt.conv1d, kt.conv2d, kt.conv3d):
        leading = list(inspect.signature(function).parameters.values())[:7]
        assert [p.name for p in leading] == [
            "input",
            "weight",
            "bias",
            "stride",
            "padding",
            "dilation",
            "groups",
        ]
        assert [p.default for p in leading[2:]] == [None, 1, 0, 1, 1]


def test_a_changing_batch_needs_few_plans():
    x, weight = channels_last(uniform(16, 8, 4, 4)), uniform(8, 8, 1, 1)
    residual = channels_last(uniform(16, 8, 4, 4))
    before = plan_count()
    for batch in [*range(5, 17), 0]:
        wanted = F.conv2d(exact(x[:batch]), exact(weight)) + exact(residual[:batch])
        assert_close(kt.conv2d(x[:batch], weight, residual=residual[:batch]), wanted)
    assert plan_count() - before == 3
    with pytest.raises(RuntimeError, match=r"residual is .* of shape \[6, 8, 4, 4\]"):
        kt.conv2d(x[:7], weight, residual=residual[:6])


def test_tf32_follows_cudnns_flag(monkeypatch):
    x, weight = (
        channels_last(uniform(1, 32, 8, 8).fill_(1 + 2**-13)),
        channels_last(uniform(32, 32, 1, 1).fill_(1)),
    )
    for allowed in (False, True, False):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
        assert kt.conv2d(x, weight).unique().tolist() == [32 if allowed else 32 + 2**-8]


def test_a_lazily_negated_input():
    x, weight = uniform(1, 2, 4, 4), uniform(2, 2, 1, 1)
    assert_close(kt.conv2d(x, weight), -kt.conv2d(torch._neg_view(x), weight))


BAD_CALLS = {
    "no tensor": lambda conv, x, w: conv([1.0], w),
    "axes": lambda conv, x, w: conv(x[0, 0], w),
    "weight's axes": lambda conv, x, w: conv(x, w[0]),
    "channels": lambda conv, x, w: conv(x[:, :3], w),
    "types": lambda conv, x, w: conv(x, w.double()),
    "bias": lambda conv, x, w: conv(x, w, w.flatten()),
    "stride 0": lambda conv, x, w: conv(x, w, stride=0),
    "three strides": lambda conv, x, w: conv(x, w, stride=(1, 1, 1)),
    "float stride": lambda conv, x, w: conv(x, w, stride=1.0),
    "negative padding": lambda conv, x, w: conv(x, w, padding=-1),
    "padding's name": lambda conv, x, w: conv(x, w, padding="full"),
    "strided same": lambda conv, x, w: conv(x, w, stride=2, padding="same"),
    "large kernel": lambda conv, x, w: conv(x, w, dilation=4),
    "groups": lambda conv, x, w: conv(x, w, groups=0),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_errors_are_pytorchs(name):
    x, weight = uniform(2, 4, 6, 6), uniform(6, 4, 3, 3)
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        BAD_CALLS[name](F.conv2d, x, weight)
    with pytest.raises(theirs.type, match="conv2d: "):
        BAD_CALLS[name](kt.conv2d, x, weight)


def test_what_is_refused():
    x, weight = uniform(2, 4, 6, 6), uniform(6, 4, 3, 3)
    with pytest.raises(ValueError, match="must be one of relu, relu6"):
        kt.conv2d(x, weight, activation="swish")
    with pytest.raises(NotImplementedError, match="complex"):
        kt.conv2d(x.cfloat(), weight.cfloat())
    with pytest.raises(RuntimeError, match="weight is on meta"):
        kt.conv2d(x, weight.to("meta"))
    if ON_GPU:
        with pytest.raises(RuntimeError, match="input is on cpu"):
            kt.conv2d(x.cpu(), weight.cpu())
