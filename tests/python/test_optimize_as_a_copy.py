"""An optimized model behaves as a deep copy does. A case takes `prepare` and returns what it computed."""

import collections
import copy
import functools
import inspect
import io
import os
import random
import textwrap
import threading
import types
import warnings

import numpy
import pytest
from model_support import (
    compiled,
    fresh_dynamo,  # noqa: F401
    pytorch_ops,
)
from torch_support import (
    DEVICE,
    F,
    exact_f32,  # noqa: F401
    kt,
    nn,
    torch,
)


def block():
    layers = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU())
    layers[1].running_mean.normal_(), layers[1].running_var.uniform_(0.5, 2)
    return layers.to(DEVICE).eval()


def image():
    return torch.randn(2, 4, 5, 5).to(DEVICE)


def net(forward, **attributes):
    model = type("Net", (nn.Module,), {"forward": forward})()
    for name, value in dict(body=block(), **attributes).items():
        setattr(model, name, value)
    return model.to(DEVICE).eval()


@torch.no_grad()
def three_calls(model):
    return [model(image()) for _ in range(3)]


@torch.no_grad()
def around(model, edit):
    x = image()
    before = model(x)
    edit(model)
    return before, model(x)


@torch.no_grad()
def an_argument_that_holds_state(prepare):
    def forward(self, x, state):
        state.frames.append(self.body(x))
        return state.frames[-1] * len(state.frames)

    return prepare(net(forward))(image(), types.SimpleNamespace(frames=[]))


@torch.no_grad()
def a_seeded_generator(prepare):
    model = net(
        lambda self, x, generator: self.body(x) + torch.randn(x.shape, generator=generator, device=x.device)
    )
    x = image()
    return prepare(model)(x, torch.Generator(x.device).manual_seed(1))


def state_in_a_deque(prepare):
    def forward(self, x):
        self.recent.append(self.body(x))
        return sum(self.recent)

    return three_calls(prepare(net(forward, recent=collections.deque())))


def state_in_a_plain_tensor(prepare):
    def forward(self, x):
        self.calls += 1
        return self.body(x) * self.calls

    return three_calls(prepare(net(forward, calls=torch.zeros((), device=DEVICE))))


def a_branch_on_a_type(prepare):
    return three_calls(prepare(net(lambda self, x: self.body(x) * (2 if x.dtype is torch.float32 else 1))))


def a_branch_on_the_gradient_mode(prepare):
    return three_calls(prepare(net(lambda self, x: self.body(x) * (2 if torch.is_grad_enabled() else 1))))


def an_attribute_set_later(prepare):
    return around(
        prepare(net(lambda self, x: self.body(x) * self.gain, gain=1)), lambda m: setattr(m, "gain", 3)
    )


def a_norm_removed_later(prepare):
    """As a detector's own `fuse()` does before it predicts."""
    return around(prepare(block()), lambda m: m.__setitem__(1, nn.Identity()))


def weights_written_through_data(prepare):
    return around(prepare(block()), lambda m: [p.data.mul_(0.5) for p in m.parameters()])


def a_fused_optimizer_step(prepare):
    model, x = prepare(block()).requires_grad_(True), image()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    three_calls(model)
    model(x).sum().backward(), optimizer.step()
    return three_calls(model)


def a_backward_hook(prepare):
    model, x = prepare(block()), image().requires_grad_()
    model[1].register_full_backward_hook(lambda _, grad_input, __: (2 * grad_input[0],))
    return torch.autograd.grad(model(x).sum(), x)


def a_data_parallel_replica(prepare):
    """Doubled weights stand for the copies on a second GPU."""

    def replica(module):
        twin = module._replicate_for_data_parallel()
        twin._modules.update({name: replica(child) for name, child in module.named_children()})
        for name, parameter in module.named_parameters(recurse=False):
            setattr(twin, name, 2 * parameter.detach())
        return twin

    return three_calls(replica(prepare(block())))


def the_signature_of_forward(prepare):
    model = prepare(net(lambda self, pixel_values: self.body(pixel_values)))
    return torch.tensor("pixel_values" in inspect.signature(model.forward).parameters)


def export(prepare):
    return three_calls(torch.export.export(prepare(block()), (image(),)).module())


def a_forward_hook_added_later(prepare):
    return around(prepare(block()), lambda m: m[1].register_forward_hook(lambda _, __, output: 2 * output))


@torch.no_grad()
def a_global_hook_added_later(prepare):
    model, x = prepare(block()), image()
    model(x)
    with nn.modules.module.register_module_forward_hook(lambda m, _, y: y + isinstance(m, nn.ReLU)):
        return model(x)


def a_forward_replaced_later(prepare):
    return around(prepare(block()), lambda m: setattr(m[2], "forward", torch.tanh))


def statistics_written_through_data(prepare):
    return around(prepare(block()), lambda m: m[1].running_var.data.add_(1))


def an_eps_set_later(prepare):
    return around(prepare(block()), lambda m: setattr(m[1], "eps", 0.5))


def a_new_parameter(prepare):
    return around(prepare(block()), lambda m: setattr(m[0], "weight", nn.Parameter(m[0].weight.flip(0))))


def a_new_type(prepare):
    model = prepare(block())
    three_calls(model)
    with torch.no_grad():
        return model.double()(image().double())


def a_weight_that_comes_to_need_a_gradient(prepare):
    model, x = prepare(block()).requires_grad_(False), image()
    model(x)
    weight = next(model.parameters()).requires_grad_()
    return torch.autograd.grad(model(x).sum(), weight)


def a_gradient_penalty(prepare):
    model, x = prepare(block()).requires_grad_(True), image().requires_grad_()
    [slope] = torch.autograd.grad(model(x).square().mean(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), next(model.parameters()))


def a_gradient_taken_inside(prepare):
    def forward(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(self.body(x).square().sum(), x)[0]

    return three_calls(prepare(net(forward)))


class Reverses(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def a_custom_gradient(prepare):
    x = image().requires_grad_()
    return torch.autograd.grad(prepare(net(lambda self, x: Reverses.apply(self.body(x))))(x).sum(), x)


@torch.no_grad()
def an_argument_written_in_place(prepare):
    x = image()
    output = prepare(net(lambda self, x: x.add_(self.body(x))))(x)
    return x, torch.tensor(output is x)


def a_buffer_written_between_two_uses(prepare):
    def forward(self, x):
        first = self.body(x)
        self.body[1].running_mean += 1
        return first + self.body(x)

    return three_calls(prepare(net(forward)))


def random_numbers_of_python_and_numpy(prepare):
    random.seed(0), numpy.random.seed(0)
    return three_calls(prepare(net(lambda self, x: self.body(x) * random.random() + numpy.random.rand())))


def a_branch_on_values(prepare):
    def forward(self, x):
        weight = self.body[0].weight
        return self.body(x) if x.sum() > 0 else F.conv2d(x, weight)

    return three_calls(prepare(net(forward)))


def a_method_that_calls_a_submodule(prepare):
    return three_calls(prepare(net(None)).body)


def a_wrong_call_and_then_a_right_one(prepare):
    model = prepare(net(lambda self, x: self.body(x + x.new_zeros(4, 5, 5))))
    with pytest.raises(RuntimeError, match="must match the size of tensor b"):
        model(image()[:, :3])
    return three_calls(model)


@torch.no_grad()
def new_batches_and_sizes(prepare):
    model = prepare(block())
    return [
        model(torch.randn(batch, 4, side, 5).to(DEVICE)) for batch, side in [(2, 5), (1, 5), (2, 6), (2, 7)]
    ]


def a_later_deep_copy(prepare):
    first = prepare(block())
    return around(copy.deepcopy(first), lambda m: m[0].weight.mul_(2)), three_calls(first)


def saved_whole(prepare):
    file = io.BytesIO()
    torch.save(prepare(block()), file)
    return three_calls(torch.load(io.BytesIO(file.getvalue()), weights_only=False))


@torch.no_grad()
def other_weights_for_one_call(prepare):
    model, x = prepare(block()), image()
    doubled = {name: 2 * value for name, value in model.named_parameters()}
    return model(x), torch.func.functional_call(model, doubled, x), model(x)


def several_threads(prepare):
    model, inputs, outputs = prepare(block()), [image() for _ in range(4)], {}
    call = torch.no_grad()(lambda i: outputs.update({i: model(inputs[i])}))
    threads = [threading.Thread(target=call, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [outputs[i] for i in range(4)]


def transforms(prepare):
    model, x = prepare(block()), image()
    three_calls(model)
    gradient = torch.func.grad(lambda x: model(x).sum())(x)
    return gradient, torch.func.jvp(model, (x,), (x,)), torch.vmap(model)(x[None])


def tracers(prepare):
    model, x = prepare(block()), image()
    strict = torch.export.export(model, (x,), strict=True).module()
    tracers = torch.jit.trace(model, x), torch.jit.script(model), torch.fx.symbolic_trace(model), strict
    return [three_calls(traced) for traced in tracers]


def training(prepare):
    model = prepare(block()).train()
    return three_calls(model), three_calls(model.eval()), model[1].num_batches_tracked


def a_hook_that_reports_to_the_model(prepare):
    model = net(lambda self, x: (self.body(x), self.kept["conv"])[1], kept={})
    type(model).keep = lambda self, name, module, inputs, output: self.kept.update({name: output})
    model.body[0].register_forward_hook(functools.partial(model.keep, "conv"))
    return three_calls(prepare(model))


class Tap:
    def __init__(self, *held):
        self.held, self.seen = list(held), []

    def __call__(self, module, inputs, output):
        self.seen.append(output)
        self.held[0].feature = output

    def scale(self, module, inputs, output):
        return output * self.held[0]


def a_hook_object_that_holds_the_model(prepare):
    model = net(lambda self, x: (self.body(x), self.feature)[1], feature=image())
    model.body[0].register_forward_hook(Tap(model))
    return three_calls(prepare(model)), model.feature


def a_hook_whose_object_holds_a_parameter(prepare):
    model = net(lambda self, x: self.body(x), gain=nn.Parameter(torch.ones(())))
    model.body[0].register_forward_hook(Tap(model.gain).scale)
    return around(prepare(model), lambda m: m.gain.fill_(3))


def a_class_swapped_later(prepare):
    return around(prepare(block()), lambda m: setattr(m[2], "__class__", nn.Tanh))


def a_helpers_method_replaced(prepare):
    helper = type("Helper", (), {"finish": lambda self, y: y})
    model = prepare(net(lambda self, x: self.helper.finish(self.body(x)), helper=helper()))
    return around(model, lambda _: setattr(helper, "finish", lambda self, y: -y))


def an_environment_variable_set_later(prepare):
    model = prepare(net(lambda self, x: self.body(x) * int(os.getenv("MODEL_GAIN", "1"))))
    with pytest.MonkeyPatch.context() as patch:
        return around(model, lambda _: patch.setenv("MODEL_GAIN", "3"))


def a_cached_tensor(prepare):
    noise = functools.lru_cache(lambda size: torch.randn(size).to(DEVICE))
    return three_calls(prepare(net(lambda self, x: self.body(x) + noise(5).add_(1))))


@torch.no_grad()
def a_failed_assertion(prepare):
    def forward(self, x):
        assert x.min() > 0, "not positive"
        return self.body(x)

    # Without pytest's rewriting of the statement, which Dynamo would not know for one.
    exec(textwrap.dedent(inspect.getsource(forward)), names := {})
    model = prepare(net(names["forward"]))
    with pytest.raises(AssertionError, match="not positive"):
        model(image())
    return model(image().abs() + 1)


def a_hook_that_leaves_pytorch(prepare):
    model, sums = prepare(block()), []
    model[0].register_forward_hook(lambda _, __, output: sums.append(float(output.sum())))
    model[0].register_full_backward_hook(lambda *_: None)
    return three_calls(model), sums


@torch.no_grad()
def a_numpy_array_written_in_place(prepare):
    def forward(self, x, counts):
        counts += 1
        return self.body(x)

    model, counts = prepare(net(forward)), numpy.zeros(1)
    return [model(image(), counts) for _ in range(3)], counts


@torch.no_grad()
def arguments_that_come_to_overlap(prepare):
    def forward(self, first, second):
        y = self.body[0](second)
        first.mul_(2)
        return self.body[1](y) + self.body(second)

    model, x = prepare(net(forward)), image()
    return model(image(), x), model(x, x[:])


def an_unused_random_draw(prepare):
    return three_calls(prepare(net(lambda self, x: (torch.rand(3), self.body(x))[1])))


def an_error_that_depends_on_values(prepare):
    with pytest.raises(torch.linalg.LinAlgError):
        three_calls(prepare(net(lambda self, x: torch.linalg.cholesky(self.body(x) - 9))))
    return []


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


def a_custom_gradient_taken_twice(prepare):
    model, x = prepare(net(lambda self, x: Squares.apply(self.body(x)))), image().requires_grad_()
    [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().mean(), x)


def a_method_replaced_on_its_class(prepare):
    plain = net(lambda self, x: self.finish(self.body(x)))
    type(plain).finish = lambda self, y: y
    return around(prepare(plain), lambda _: setattr(type(plain), "finish", lambda self, y: -y))


def attributes_copied_to_another_module(prepare):
    first = prepare(net(lambda self, x: self.body(x) * self.gain, gain=1))
    second = object.__new__(type(first))
    vars(second).update(vars(first), gain=2)
    return three_calls(second), three_calls(first), three_calls(copy.deepcopy(copy.copy(prepare(block()))))


@torch.no_grad()
def a_tensor_subclass(prepare):
    output = prepare(block())(image().as_subclass(Image))
    return output.as_subclass(torch.Tensor), torch.tensor(type(output) is Image)


class Image(torch.Tensor):
    pass


def a_lazy_module(prepare):
    return three_calls(prepare(nn.Sequential(nn.LazyConv2d(4, 1, device=DEVICE)).eval()))


@torch.no_grad()
def types_under_autocast(prepare):
    model = prepare(net(lambda self, x: F.interpolate(self.body(x), scale_factor=2)))
    with torch.autocast(DEVICE, torch.float16):
        return torch.zeros_like(model(image()))


@torch.no_grad()
def zeros_that_change_their_sign(prepare):
    def forward(self, x, first, pair):
        y = self.body(x) + 1
        return [torch.tanh(1 / (y * zero)) for zero in (first, pair[0], self.zero)]

    model = prepare(net(forward, zero=0.0))
    outputs = [
        model(image(), first, (second, 1.0)) for first, second in [(0.0, 0.0), (-0.0, 0.0), (0.0, -0.0)]
    ]
    model.zero = -0.0
    return outputs, model(image(), 0.0, (0.0, 1.0))


@torch.no_grad()
def quantiles_by_numpy(prepare):
    def forward(self, x, values):
        middle, high = numpy.median(values), numpy.percentile(values, 75)
        return self.body(x) * middle + high

    model = prepare(net(forward))
    return [model(image(), values) for values in ([1, 2, 3, 10], [1.0, 2.0, 7.0])]


# These hold for `torch.compile(model, backend="kstamp")` too.
CASES = [
    an_argument_that_holds_state,
    a_seeded_generator,
    state_in_a_deque,
    state_in_a_plain_tensor,
    a_branch_on_a_type,
    a_branch_on_the_gradient_mode,
    an_attribute_set_later,
    a_norm_removed_later,
    weights_written_through_data,
    a_fused_optimizer_step,
    a_forward_hook_added_later,
    a_forward_replaced_later,
    statistics_written_through_data,
    an_eps_set_later,
    a_new_parameter,
    a_new_type,
    a_weight_that_comes_to_need_a_gradient,
    a_gradient_penalty,
    a_custom_gradient,
    an_argument_written_in_place,
    a_buffer_written_between_two_uses,
    a_branch_on_values,
    new_batches_and_sizes,
    a_numpy_array_written_in_place,
    arguments_that_come_to_overlap,
    an_unused_random_draw,
    an_error_that_depends_on_values,
    a_custom_gradient_taken_twice,
    a_method_replaced_on_its_class,
    a_tensor_subclass,
    types_under_autocast,
    a_class_swapped_later,
    a_helpers_method_replaced,
    an_environment_variable_set_later,
    a_failed_assertion,
    zeros_that_change_their_sign,
    quantiles_by_numpy,
]
OPTIMIZE_CASES = [
    a_backward_hook,
    a_data_parallel_replica,
    the_signature_of_forward,
    a_global_hook_added_later,
    a_gradient_taken_inside,
    random_numbers_of_python_and_numpy,
    a_method_that_calls_a_submodule,
    a_wrong_call_and_then_a_right_one,
    a_later_deep_copy,
    saved_whole,
    other_weights_for_one_call,
    several_threads,
    a_hook_that_reports_to_the_model,
    a_hook_object_that_holds_the_model,
    a_hook_whose_object_holds_a_parameter,
    a_cached_tensor,
    a_hook_that_leaves_pytorch,
    attributes_copied_to_another_module,
    a_lazy_module,
]
# What these run is PyTorch's own, in part.
PLAIN_CASES = [export, transforms, tracers, training]


def check(case, prepare):
    """Gives the ops that the case ran with `prepare`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "kstamp: Dynamo failed")
        torch.manual_seed(0)
        with pytorch_ops() as ops:
            got = case(prepare)
        torch.manual_seed(0)
        torch.testing.assert_close(got, case(copy.deepcopy), atol=2e-5, rtol=2e-5)
    return ops


@pytest.mark.parametrize("case", CASES + OPTIMIZE_CASES + PLAIN_CASES)
def test_optimize(case):
    ops = check(case, kt.optimize)
    assert ("_convolution" in ops) == (case in PLAIN_CASES)


class Compiled:
    """`torch.compile` wraps a model. This hands edits on to the model itself."""

    def __init__(self, model):
        vars(self).update(model=model, call=compiled(model))

    def __call__(self, *args):
        return self.call(*args)

    def __getattr__(self, name):
        method = getattr(self.model, name)
        return lambda *args: self if (result := method(*args)) is self.model else result

    def __setattr__(self, name, value):
        setattr(self.model, name, value)

    def __getitem__(self, index):
        return self.model[index]


@pytest.mark.parametrize("case", CASES)
def test_torch_compile(case):
    if case is quantiles_by_numpy and DEVICE == "cuda":
        pytest.skip("Dynamo raises before it calls any back end, since its median is a vector on the CPU")
    assert "_convolution" not in check(case, Compiled)
