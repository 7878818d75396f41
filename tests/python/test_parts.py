"""How a compiled graph's parts run: their outputs, aliases, weights, types, threads and streams."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_support import (
    NORM,
    RELU,
    assert_alike,
    build,
    compiled,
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
    exact_f32,  # noqa: F401
    kt,
    needs_gpu,
    nn,
    replayed,
    torch,
    uniform,
)

forward_ad = torch.autograd.forward_ad


@pytest.fixture
def x():
    return uniform(2, 4, 5, 5)


def chain(blocks=7):
    """Long enough for its inner launches to become a CUDA graph."""
    torch.manual_seed(0)
    layers = [
        layer for _ in range(blocks) for layer in (nn.Conv2d(4, 4, 3, 1, 1), nn.BatchNorm2d(4), nn.Tanh())
    ]
    return unsettle(nn.Sequential(*layers))


def test_a_later_call_overwrites_no_output(x):
    model = chain()
    optimized, inputs = kt.optimize(model), [x * scale for scale in range(6)]
    for got, image in zip([optimized(image) for image in inputs], inputs, strict=True):
        assert_close(got, model(image).detach())


def test_outputs_that_are_views_of_each_other_or_of_an_input_stay_so(x):
    def forward(self, x):
        y = self.a(x).relu()
        return y, y[:, 1:].mT, y.clone(), x[1], y

    whole, part, copied, image, again = kt.optimize(build(forward))(x)
    whole.fill_(7), image.fill_(8)
    assert again is whole and (part == 7).all() and not (copied == 7).any() and (x[1] == 8).all()


def written_through_a_view(self, x):
    y = self.a(x)
    y[:, :2].mul_(2)
    return self.b(y)


def read_through_an_older_view(self, x):
    y = self.a(x)
    half = y[:, :2]
    y.relu_()
    return half + 1, y


def written_after_its_base_is_dead(self, x):
    half = self.a(x)[:, 1:3]
    return half.relu_(), half[0]


def read_outside_a_written_slice(self, x):
    return self.a(x)[1].relu_().as_strided((2,), (1,), 0)


def written_between_parts(self, x):
    y = self.a(x)
    z = y.cumsum(1)
    y += self.b(z)
    z.neg_()
    return y, self.a(z)


def weight_written_on_the_way(self, x):
    weight = self.a.weight.clone()
    y = F.conv2d(x, weight)
    weight.cumsum_(0)
    return y + F.conv2d(x, weight)


def written_through_an_idle_dropout(self, x):
    y = self.a(x)
    F.dropout(y, 0.5, training=False).relu_()
    z = self.b(y).cumsum(1)
    torch.dropout(z, 0.0, True).add_(self.a(z))
    return y, z


def transposed_in_place_after_a_checkpoint(self, x):
    y = torch.utils.checkpoint.checkpoint(self.b, x, use_reentrant=False)
    z = self.a(y)
    return z, self.a(y.transpose_(2, 3))


def sizes_of_a_result(self, x):
    y = self.a(x)
    return y.view(y.size(0), -1) + torch.arange(y[0].numel(), device=y.device), y.shape[2] * x


@pytest.mark.parametrize(
    "forward",
    [
        written_through_a_view,
        read_through_an_older_view,
        written_after_its_base_is_dead,
        read_outside_a_written_slice,
        written_between_parts,
        weight_written_on_the_way,
        written_through_an_idle_dropout,
        transposed_in_place_after_a_checkpoint,
        sizes_of_a_result,
    ],
)
def test_writes_and_views(forward, x):
    model = build(forward)
    optimized = kt.optimize(model)
    for images in (x, uniform(3, 4, 2, 3)):
        assert_alike(optimized, model, images)
    assert kt.fusions(optimized)["a"] is not None


@pytest.mark.parametrize("prepare", [kt.optimize, compiled])
@pytest.mark.parametrize("change", [nn.Module.double, nn.Module.requires_grad_])
def test_a_weight_that_changes_in_place_after_many_calls_is_noticed(prepare, change, x):
    def forward(self, x):
        y = self.a(x.to(self.a.weight.dtype))
        return y * 2 if self.b.weight.requires_grad or self.b.weight.dtype == torch.float64 else y

    model = build(forward).requires_grad_(False)
    optimized = prepare(copy.deepcopy(model))
    for _ in range(3):
        assert_alike(optimized, model, x)
    change(model.b), change(optimized.b)
    assert_alike(optimized, model, x)


def test_an_instance_norm_updates_its_statistics_and_is_fused_once_it_uses_them(x):
    model = build(lambda self, x: self.norm(self.a(x)), norm=nn.InstanceNorm2d(4, track_running_stats=True))
    optimized = kt.optimize(model)
    for is_training in (True, False):
        model.norm.train(is_training), optimized.norm.train(is_training)
        assert_alike(optimized, model, x)
        assert_close(optimized.norm.running_var, model.norm.running_var)
    assert kt.fusions(optimized)["a"] == (NORM,)


def test_a_graph_that_ran_before_still_carries_tangents(x):
    model = build(lambda self, x: self.a(x).relu()).requires_grad_(False)
    optimized = compiled(model)
    optimized(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.flip(0))
        assert_close(*(forward_ad.unpack_dual(each(dual)).tangent for each in (optimized, model)))


def test_with_dynamic_sizes_a_float_is_constant_until_it_changes(x):
    layers = nn.Conv2d(4, 4, 1), nn.LeakyReLU(0.1), nn.Upsample(scale_factor=2.0), nn.ReLU6()
    model = build(lambda self, x: self.layers(x) * self.gain, layers=nn.Sequential(*layers), gain=0.5)
    optimized = compiled(model, dynamic=True)
    assert_alike(optimized, model, x)
    assert kt.explain(optimized) == ""
    for model.gain in (0.25, 0.75, 1.5):
        with torch.compiler.set_stance("default" if model.gain == 0.25 else "fail_on_recompile"):
            assert_alike(optimized, model, x)


def test_an_input_of_any_strides_and_alignment(x):
    model = build(lambda self, x: self.bn(self.a(x)).relu() + x)
    optimized = kt.optimize(model)
    shifted = x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
    for images in (x, shifted, channels_last(x), x[:1].expand(2, -1, -1, -1)):
        assert_alike(optimized, model, images)


def test_autocast_costs_one_launch_for_all_weights_and_none_for_the_norms(x):
    def forward(self, x):
        y = self.c(F.silu(self.norm(self.bn(self.a(x)).float())))
        return self.d(torch.cat([F.interpolate(F.max_pool2d(y, 2), size=5), y], 1))

    model = build(forward, norm=nn.GroupNorm(2, 4), c=nn.Conv2d(4, 12, 3, 1, 1), d=nn.Conv2d(24, 4, 1))
    optimized = kt.optimize(model)
    with torch.autocast(DEVICE, torch.bfloat16), torch.no_grad(), launches() as rows:
        got, wanted = optimized(x), model(x)
    assert got.dtype == wanted.dtype == torch.bfloat16 and got.stride() == wanted.stride()
    assert_close(got, model(x).detach(), 3e-2)
    ops = sorted(row["op"] for row in rows)
    assert ops == ["conv"] * 3 + ["group_norm", "max_pool", "pack", "pointwise", "pointwise"]


def test_gates_and_means_around_a_convolution_join_its_kernel():
    def forward(self, x):
        x = self.stem(x)
        y = self.norm(self.widen(F.relu(x)))
        y = F.silu(self.spatial(y * self.first(y.mean((2, 3), keepdim=True)).sigmoid()))
        return self.narrow(y * self.second(F.adaptive_avg_pool2d(y, 1)).sigmoid()) + x

    layers = {"stem": nn.Conv2d(8, 8, 1), "widen": nn.Conv2d(8, 32, 1), "narrow": nn.Conv2d(32, 8, 1)}
    layers |= {"first": nn.Conv2d(32, 32, 1), "second": nn.Conv2d(32, 32, 1)}
    model = build(forward, norm=nn.BatchNorm2d(32), spatial=nn.Conv2d(32, 32, 3, 1, 1, groups=32), **layers)
    x = channels_last(torch.randn(3, 8, 6, 6, device=DEVICE))
    with torch.no_grad(), launches() as rows:
        wanted = model(x)
        got = kt.optimize(model.half())(x.half())
    assert_close(got.float(), wanted, 1e-2)
    assert [row["prologue"] for row in rows if "prologue" in row] == [["gate"]]
    assert sum("mean_dtype" in row for row in rows) == 1
    assert sum("gate" in row.get("epilogue", []) for row in rows) == 1


def test_the_tf32_settings_are_read_in_each_call(x):
    model = build(lambda self, x: self.fc(self.a(x)), fc=nn.Linear(5, 3))
    optimized = kt.optimize(model)
    with launches() as rows:
        optimized(x)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
            optimized(x)
    maths = [(row["op"], row["math"]) for row in rows if "math" in row]
    assert maths == [("conv", "exact"), ("linear", "exact"), ("conv", "tf32"), ("linear", "exact")]


@pytest.mark.parametrize(
    "freeze",
    [lambda model: kt.optimize(model, freeze=True), lambda model: compiled(model, options={"freeze": True})],
)
def test_frozen_weights_are_laid_out_once(freeze, x):
    model = chain(1)
    frozen = freeze(copy.deepcopy(model))
    assert_alike(frozen, model, x)
    assert kt.fusions(frozen)["0"] == ("bias", NORM, "expr")
    # Only a copy of the filter can give the old result.
    next(frozen.parameters()).data.zero_()
    assert_alike(frozen, model, x)


def test_a_frozen_graph_serves_each_model_with_its_own_weights_and_frees_them(x):
    first, second = chain(1), unsettle(chain(1))
    second[0].weight.data.neg_()
    for model in (first, second, first):
        assert_alike(compiled(model, options={"freeze": True}), model, x)
    first[0].weight = nn.Parameter(first[0].weight.flip(0))
    assert_alike(compiled(first, options={"freeze": True}), first, x)
    storage = weakref.ref(second[0].weight.untyped_storage())
    del second, model
    gc.collect()
    assert storage() is None


def test_a_frozen_model_still_follows_the_buffers_that_it_writes(x):
    def forward(self, x):
        y = F.conv2d(x, self.state).relu()
        self.state.mul_(2)
        return y

    model = build(forward, state=nn.Buffer(torch.rand(4, 4, 3, 3) / 64))
    optimized = copy.deepcopy(kt.optimize(model, freeze=True))
    assert_alike(optimized, model, x)
    assert kt.fusions(optimized)["state"] == (RELU,)


def test_dropping_a_model_frees_its_plans(x):
    from kstamp.torch._part import Part  # noqa: PLC0415 - loading Dynamo takes a second

    def parts():
        gc.collect(), gc.collect()  # The first only lets Dynamo drop its code.
        return weakref.WeakSet(each for each in gc.get_objects() if type(each) is Part)

    earlier, optimized = parts(), kt.optimize(chain(1))
    optimized(x)
    own = parts() - earlier
    assert len(own) == 1
    del optimized
    assert own.isdisjoint(parts())


def test_threads_on_their_own_streams(x):
    model = chain(7 if ON_GPU else 1)
    optimized = kt.optimize(model)
    optimized(x)

    def work(scale):
        stream = torch.cuda.Stream() if ON_GPU else None
        with torch.cuda.stream(stream):
            image = x * scale
            outputs = [optimized(image) for _ in range(50 if ON_GPU else 2)]
            return [output.cpu() for output in outputs]

    if ON_GPU:
        torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        for scale, outputs in enumerate(pool.map(work, range(4))):
            for output in outputs:
                assert_close(output, model(x * scale).detach().cpu())


@needs_gpu
@pytest.mark.parametrize("freeze", [False, True])
def test_a_part_becomes_one_graph_launch_and_can_still_be_captured(freeze, x):
    model = chain()
    optimized = kt.optimize(model, freeze=freeze)
    for _ in range(4):
        optimized(x)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        optimized(x)
    # The profiler does not list the driver's launch of a graph, but it lists the kernels in it.
    launches = sum("LaunchKernel" in event.name for event in profile.events())
    kernels = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
    assert 0 < launches <= kernels - 5
    output, replay = replayed(lambda: optimized(x))
    x.neg_()
    replay()
    assert_close(output, model(x).detach())


@needs_gpu
def test_a_replayed_part_follows_its_weights(x):
    model = chain()
    optimized = kt.optimize(model)
    for change in (
        lambda each: each[9].weight.data.mul_(-1),
        lambda each: each[10].running_var.add_(1),
        lambda each: setattr(each[12].weight, "data", each[12].weight.data.flip(0)),
    ):
        for _ in range(4):
            optimized(x)
        change(model), change(optimized)
        assert_alike(optimized, model, x)
