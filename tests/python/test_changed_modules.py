"""Changes to a model after its capture that Dynamo's own guards could overlook."""

import collections
import copy

import pytest
from model_support import (
    assert_alike,
    compiled,
    fresh_dynamo,  # noqa: F401
    unsettle,
)
from torch_support import (
    exact_f32,  # noqa: F401
    kt,
    nn,
    torch,
    uniform,
)

CASES = {}


def case(make):
    """`make` gives a module, and a function that changes what it computes."""
    CASES[make.__name__] = make
    return make


def module_of(forward, **attributes):
    module = type("Inner", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def in_turn(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def scaled(_module, _arguments, y):
    return y * 3


@case
def appended_layer():
    return nn.Sequential(nn.ReLU()), lambda module: module.append(nn.Tanh())


@case
def replaced_layer():
    return nn.Sequential(nn.ReLU()), lambda module: module.__setitem__(0, nn.Tanh())


@case
def removed_layer():
    return nn.Sequential(nn.ReLU(), nn.Tanh()), lambda module: module.pop(0)


@case
def first_layer():
    return nn.Sequential(), lambda module: module.append(nn.Tanh())


@case
def first_of_a_list():
    module = module_of(lambda self, x: in_turn(self.layers, x), layers=nn.ModuleList())
    return module, lambda module: module.layers.append(nn.Tanh())


@case
def first_of_a_dictionary():
    module = module_of(lambda self, x: in_turn(self.layers.values(), x), layers=nn.ModuleDict())
    return module, lambda module: module.layers.update({"a": nn.Tanh()})


@case
def first_child():
    return module_of(lambda self, x: in_turn(self.children(), x)), lambda m: m.add_module("a", nn.Tanh())


@case
def attribute():
    return nn.LeakyReLU(0.5), lambda module: setattr(module, "negative_slope", 0.25)


@case
def hook():
    return nn.Sequential(nn.ReLU()), lambda module: module.register_forward_hook(scaled)


@case
def updated_empty_dictionary():
    module = module_of(lambda self, x: x * self.options.get("gain", 1), options={})
    return module, lambda module: module.options.update(gain=3)


@case
def updated_empty_dictionary_that_is_walked():
    module = module_of(lambda self, x: x + sum(self.options.values()), options={})
    return module, lambda module: module.options.update(shift=3)


@case
def reordered_dictionary():
    steps = collections.OrderedDict(a=torch.tanh, b=torch.exp)
    module = module_of(lambda self, x: in_turn(self.steps.values(), x), steps=steps)
    return module, lambda module: module.steps.move_to_end("a")


@case
def item_of_a_list():
    return module_of(lambda self, x: x * self.gains[0], gains=[2]), lambda module: module.gains.insert(0, 3)


@case
def variable_of_a_closure():
    gain = 2

    def change(_):
        nonlocal gain
        gain = 3

    return module_of(lambda self, x: self.step(x), step=lambda x: x * gain), change


@case
def default_of_a_function():
    def step(x, gain=2):
        return x * gain

    module = module_of(lambda self, x: self.step(x), step=step)
    return module, lambda module: setattr(module.step, "__defaults__", (3,))


@case
def code_of_a_function():
    module = module_of(lambda self, x: self.step(x), step=lambda x: x * 2)
    return module, lambda module: setattr(module.step, "__code__", (lambda x: x * 3).__code__)


@case
def attribute_of_the_class():
    module = module_of(lambda self, x: x * self.gain)
    type(module).gain = 2
    return module, lambda module: setattr(type(module), "gain", 3)


@case
def attribute_that_hides_a_base_class():
    base = type("Base", (nn.Module,), {"forward": lambda self, x: x * self.gain, "gain": 2})
    return type("Derived", (base,), {})(), lambda module: setattr(type(module), "gain", 3)


@case
def property_that_hides_an_attribute():
    module = module_of(lambda self, x: x * self.gain, gain=2)
    return module, lambda module: setattr(type(module), "gain", property(lambda _: 3))


@case
def call_of_the_class():
    return module_of(lambda self, x: x * 2), lambda m: setattr(type(m), "__call__", lambda self, x: x * 3)


@case
def new_attribute_of_a_parameter():
    module = module_of(lambda self, x: x * self.w * getattr(self.w, "gain", 1), w=nn.Parameter(torch.ones(1)))
    return module, lambda module: setattr(module.w, "gain", 3)


@case
def new_attribute_of_a_function():
    module = module_of(lambda self, x: self.step(x) * getattr(self.step, "gain", 1), step=lambda x: x * 2)
    return module, lambda module: setattr(module.step, "gain", 3)


@case
def new_attribute_of_a_function_that_is_not_called():
    module = module_of(lambda self, x: x * getattr(self.step, "gain", 2), step=lambda x: x)
    return module, lambda module: setattr(module.step, "gain", 3)


@case
def order_of_a_subclass():
    module = type("Layers", (nn.Sequential,), {})(nn.Tanh(), nn.Sigmoid())
    return module, lambda m: setattr(type(m), "__iter__", lambda self: iter([self[1], self[0]]))


@case
def deleted_method():
    module = module_of(lambda self, x: x * (2 if hasattr(self, "mark") else 3))
    type(module).mark = lambda self: None
    return module, lambda module: delattr(type(module), "mark")


@case
def replaced_attributes():
    def change(module):
        module.__dict__ = vars(nn.LeakyReLU(0.25)) | {"earlier": vars(module)}

    return nn.LeakyReLU(0.5), change


@case
def code_of_a_method():
    module = module_of(lambda self, x: x * 2)
    return module, lambda module: setattr(type(module).forward, "__code__", (lambda self, x: x * 3).__code__)


@case
def code_of_a_static_method():
    module = module_of(lambda self, x: self.step(x))
    type(module).step = staticmethod(lambda x: x * 2)
    return module, lambda module: setattr(module.step, "__code__", (lambda x: x * 3).__code__)


@case
def default_of_a_method():
    module = module_of(lambda self, x, gain=2: x * gain)
    return module, lambda module: setattr(type(module).forward, "__defaults__", (3,))


@case
def default_of_a_keyword():
    module = module_of(lambda self, x, *, gain=2: x * gain)
    return module, lambda module: type(module).forward.__kwdefaults__.update(gain=3)


@case
def closure_of_a_method():
    gain = 2

    def change(_):
        nonlocal gain
        gain = 3

    return module_of(lambda self, x: x * gain), change


@pytest.mark.parametrize("prepare", [kt.optimize, compiled])
@pytest.mark.parametrize("name", CASES)
def test_a_change_after_many_calls_is_noticed(name, prepare):
    def make():
        torch.manual_seed(0)
        inner, change = CASES[name]()
        return unsettle(nn.Sequential(nn.Conv2d(4, 4, 1), nn.Sequential(inner))), change

    (model, change), (twin, change_twin) = make(), make()
    fast, x = prepare(twin), uniform(2, 4, 5, 6)
    for _ in range(2):
        assert_alike(fast, model, x)
    before = model(x)
    change(model[1][0]), change_twin(getattr(fast, "_orig_mod", fast)[1][0])
    assert not torch.allclose(model(x), before)
    assert_alike(fast, model, x)


def test_copying_a_model_captures_nothing_again():
    model = unsettle(nn.Sequential(nn.Conv2d(4, 4, 1), module_of(lambda self, x: x * 2)))
    fast, x = compiled(model), uniform(2, 4, 5, 6)
    assert_alike(fast, model, x)
    copy.deepcopy(model)  # It leaves a note in each class.
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_alike(fast, model, x)


def test_a_second_model_that_shares_the_graph_is_followed_too():
    models = [unsettle(nn.Sequential(nn.Conv2d(4, 4, 1), nn.Tanh())) for _ in range(2)]
    fast, x = compiled(lambda model, x: model(x)), uniform(2, 4, 5, 6)
    for model in models * 2:
        assert_alike(fast, lambda model, x: model(x), model, x)
    models[1][1].__class__ = nn.Sigmoid
    assert_alike(fast, lambda model, x: model(x), models[1], x)
