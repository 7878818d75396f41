"""Each op that the back end translates runs in kstamp, and gives PyTorch's result, shape and strides."""

import pytest
from model_support import (
    assert_alike,
    build,
    fresh_dynamo,  # noqa: F401
)
from torch_support import (
    F,
    channels_last,
    exact_f32,  # noqa: F401
    kt,
    nn,
    torch,
    uniform,
)

# Each takes the model and a [2, 4, 5, 6] result of a convolution. Those of one key share a graph.
OPS = {
    "unary": lambda _, y: [
        sum(function(y) for function in functions)
        for functions in (
            (torch.neg, torch.abs, torch.exp, torch.expm1, torch.sin, torch.cos, torch.atan, torch.erf),
            (torch.tanh, torch.sinh, torch.asinh, F.mish, F.hardswish, F.hardsigmoid, F.softplus),
            (F.elu, F.selu, lambda y: F.elu(y, 0.3), F.relu6, lambda y: F.gelu(y, approximate="tanh")),
        )
    ],
    "powers": lambda _, y: [
        sum((y.abs() + 1).pow(power) for power in (2, 3, 0.5, -0.5, -1, 1.7)) + 2 ** y.neg(),
        (y * y + 1).rsqrt() + (y * y + 1).reciprocal() + (y * y + 1).log() + y.abs().sqrt().log1p(),
    ],
    "binary": lambda self, y: [
        torch.sub(y, y[:1], alpha=3)
        + (1 - y)
        + torch.rsub(y, y[:, :1], alpha=2)
        + y / (y.abs() + 1)
        + 2 / (y + 9),
        torch.maximum(y, y.flip(1))
        + torch.minimum(y, y.flip(0, -1))
        + torch.addcmul(y, y, y[..., :1], value=2),
        F.prelu(y, self.bn.weight) + y.clamp(min=-0.1) + y.clamp(-0.2, 0.3) + y.clamp_max(0.1),
    ],
    "in place": lambda _, y: [
        y.clone().mul_(2).add_(y).sigmoid_().clamp_(0.3, 0.6),
        F.silu(y * 2, inplace=True),
    ],
    "views": lambda _, y: [
        y[:, 1:, -4:-1:2, 3] * 2,
        y.transpose(1, -1).flatten(1, 2).unsqueeze(0).expand(3, -1, -1, -1) + 1,
        torch.stack(y.unbind(1)[::-1], -1),
        torch.cat(y.split([1, 3], 1)[::-1] + y.chunk(3, -3), 1),
        y.sum((0, 1)).t() * 2,
    ],
    "weighted sums": lambda _, y: [
        y.flatten(2).unsqueeze(1) @ y[:, :1].flatten(2).softmax(-1).unsqueeze(3),
        torch.bmm(y[0], y[1, :, 0, :, None]),
    ],
    "shuffles": lambda _, y: [
        F.pixel_shuffle(y, 2),
        F.pixel_unshuffle(y[:, :, 1:], 2),
        F.channel_shuffle(y, 2),
    ],
    "padding": lambda _, y: [
        F.pad(y, (1, -2, 0, 3, 1, 0), value=0.5),
        F.pad(y, (2, 1, 0, 3), "reflect"),
        F.pad(y.flatten(2), (1, 4), "replicate"),
    ],
    "pools": lambda _, y: [
        F.avg_pool2d(y, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool1d(y.flatten(2), 4, 3, 1),
        F.adaptive_avg_pool2d(y, (2, 4)),
        F.adaptive_avg_pool2d(y, 1),
        F.adaptive_max_pool2d(y, 3),
    ],
    "nearest": lambda _, y: [
        F.interpolate(y, scale_factor=2),
        F.interpolate(y, scale_factor=(1.5, 0.75)),
        F.interpolate(y, scale_factor=1.5, recompute_scale_factor=True),
        F.interpolate(y, size=(8, 4), mode="nearest-exact"),
    ],
    "linear interpolation": lambda _, y: [
        F.interpolate(y, scale_factor=1.7, mode="bilinear"),
        F.interpolate(y, size=(9, 1), mode="bilinear", align_corners=True),
        F.interpolate(y.flatten(2), size=11, mode="linear"),
        F.interpolate(y, size=(2, 4), mode="area"),
    ],
    "norms": lambda self, y: [
        F.group_norm(y, 2, self.bn.weight, self.bn.bias),
        F.instance_norm(y, bias=self.bn.bias, eps=0.1),
        F.layer_norm(y.permute(0, 2, 3, 1), (4,), self.bn.weight, self.bn.bias),
        F.layer_norm(y, (5, 6)),
        F.batch_norm(self.a.weight.reshape(1, 4, -1), None, None, self.bn.weight, training=True, eps=0.1),
        F.rms_norm(y.permute(0, 2, 3, 1), (4,), self.bn.weight, 1e-3),
    ],
    "reductions": lambda _, y: [
        y.mean((2, 3)) + y.amax((-1, -2)) + y.norm(dim=(2, 3)),
        y.amin(1, keepdim=True) + y.sum(),
        y.softmax(1) + y.log_softmax(-1),
    ],
    "linear": lambda self, y: [
        self.fc(y).relu(),
        self.fc(y[0, 0, 0]),
        F.linear(y.mean(1), self.fc.weight[1:]),
    ],
}


@pytest.mark.parametrize("name", OPS)
def test_ops(name):
    model = build(lambda self, x: OPS[name](self, self.a(x)), fc=nn.Linear(6, 3))
    optimized, x = kt.optimize(model), uniform(2, 4, 5, 6, scale=3)
    # PyTorch's own trace of these two does not keep the layout.
    assert_alike(optimized, model, x if name in ("padding", "shuffles") else channels_last(x))
    assert kt.explain(optimized) == ""
