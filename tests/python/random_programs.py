"""Seeded random models of convolutions, views, writes and ops that stay with PyTorch."""

import random

from model_support import unsettle
from torch_support import F, nn, torch

# `{a}` and `{b}` are earlier tensors, `{d}` and `{e}` axes, and `{k}` is 1, 2 or 3.
LAYERS = """
    self.point({a}); self.full({a}); self.strided({a}); self.depthwise({a}); self.up({a}); self.merge({a})
    self.merge(torch.cat([{a}, {b}], 1)); self.bn(self.full({a})); self.point({a}).relu(); self.bn({a})
    self.gn({a}); F.instance_norm({a}); F.max_pool2d({a}, 3, {k}, 1); F.max_pool2d({a}, 2, ceil_mode=True)
    F.avg_pool2d({a}, 3, {k}, 1, True, {k} > 1); F.adaptive_avg_pool2d({a}, {k}); self.line({a}.flatten(2))
    self.fc({a}.movedim(1, -1)).movedim(-1, 1); self.ln({a}.movedim(1, -1)).movedim(-1, 1); self.fc({a})
    self.volume({a}.unsqueeze(2)).squeeze(2); {a} * self.point({a}.mean((2, 3), True)).sigmoid()
    F.conv2d({a}, self.full.weight * self.bn.weight.view(-1, 1, 1, 1)); F.conv2d({a}, {b}[:, :, :2, :2])
    F.conv2d({a}, self.full.weight.transpose(0, 1).flip({d}), padding="same", dilation={k})
    self.full(F.interpolate({a}, scale_factor=2)); self.strided(F.pad({a}, (0, 1, {k}, 0)))
"""
ARITHMETIC = """
    {a} + {b}; {a} - {b}; {a} * {b}; torch.maximum({a}, {b}); {a} * 0.5; 1 - {a}; {a} / ({b}.abs() + 1); -{a}
    {a}.relu(); F.silu({a}); F.gelu({a}); F.leaky_relu({a}, 0.2); F.hardswish({a}); {a}.clamp(-0.3, 0.4)
    {a} * {a}.sigmoid(); {a} + self.bn.bias.view(-1, 1, 1); {a} * self.bn.weight; {a} * self.bn.weight[0]
    {a}.mean({d}, True); {a}.sum(({d}, {e})); {a}.amax({d}); {a}.softmax({d}); {a} - {a}.mean({d}, True)
    F.normalize({a} + 3, dim={d}); F.pad({a}, (1, {k}, -1, 1), value=0.5); F.pad({a}, (1, 0, 1, 1), "reflect")
    F.interpolate({a}, {b}.shape[2:]); F.interpolate({a}, {b}.shape[2:], mode="bilinear"); {a}.flip({d})
    torch.cat([{a}, {b}], {d}); torch.cat([{b}, {a}, {b}], 1); torch.stack([{a}, {b}], {d}).sum({e})
    F.pixel_shuffle({a}, 2); F.channel_shuffle({a}, 2); {a}.clone(); {a}.cumsum({d}); {a}.roll(1, {d})
    {a} ** 2
"""
VIEWS = """
    {a}.transpose({d}, {e}); {a}.mT; {a}[:, :4]; {a}[:, -4:]; {a}[..., 1:]; {a}[:, :, ::2, 1::{k}]; {a}[:1]
    {a}.chunk(2, {d})[-1]; {a}.select({d}, -1); {a}.unsqueeze({d}); {a}.expand_as({b}); {a}.detach()
    {a}.view({b}.shape); F.dropout({a}, 0.5, False); {a}.flatten(2); {a}.contiguous(); {a}.data
"""
WRITES = """
    {a}.relu_(); {a}.add_({b} * 1); {a}.mul_(0.5); F.silu({a}, True); {a}[:, :2].neg_(); {a}.copy_({b} * 1)
    {a}.cumsum_({d}); {a}.mul_({b}.tanh()); self.bn.running_mean.add_(0.1); self.point.weight.neg_()
"""
KINDS = [
    [form.strip() for line in text.strip().splitlines() for form in line.split(";")]
    for text in (LAYERS, ARITHMETIC, VIEWS, WRITES)
]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.point, self.full = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3, 1, 1, bias=False)
        self.strided, self.depthwise = nn.Conv2d(4, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, 1, 1, groups=4)
        self.up, self.merge = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(8, 4, 1)
        self.line, self.volume = nn.Conv1d(4, 4, 3, 1, 1), nn.Conv3d(4, 4, 3, 1, 1)
        self.bn, self.gn, self.ln = nn.BatchNorm2d(4), nn.GroupNorm(2, 4, 0.1), nn.LayerNorm(4, 0.1)
        self.fc = nn.Linear(4, 4)


def _model(lines):
    names = {"torch": torch, "F": F}
    exec("\n    ".join(["def forward(self, v0):", *lines]), names)
    return type("Program", (Layers,), {"forward": names["forward"]})


def _runs(line, scopes):
    """Adds the line's tensor to each scope, if it is valid in all."""
    try:
        results = [eval(line, scope) for scope in scopes]
    except (RuntimeError, IndexError, ValueError):
        return False
    if not all(0 < result.numel() < 3000 and result.dim() < 6 for result in results):
        return False
    for scope, result in zip(scopes, results, strict=True):
        scope[f"v{sum(name.startswith('v') for name in scope)}"] = result
    return True


def random_program(seed, inputs, length=14):
    """A model that takes each of `inputs`, and the source of its `forward`."""
    draw = random.Random(seed)
    layers = unsettle(Layers()).requires_grad_(False)
    scopes = [{"torch": torch, "F": F, "self": layers, "v0": x.clone()} for x in inputs]
    lines = []

    def earlier():
        return f"v{max(len(lines) - int(draw.expovariate(0.4)), 0)}"

    while len(lines) < length:
        form = draw.choice(draw.choices(KINDS, (5, 5, 2, 1.5))[0])
        axes = {name: draw.randrange(-4, 4) for name in "de"}
        line = form.format(a=earlier(), b=earlier(), k=draw.randint(1, 3), **axes)
        if _runs(line, scopes):
            lines.append(f"v{len(lines) + 1} = {line}")
    unread = [f"v{n}" for n in range(1, length + 1) if not any(f"v{n}" in line[4:] for line in lines[n:])]
    lines.append(f"return {', '.join([*unread, earlier()])},")
    torch.manual_seed(seed)
    model = unsettle(_model(lines)()).requires_grad_(False)
    for norm in (model.gn, model.ln):
        norm.weight.uniform_(0.5, 1.5), norm.bias.uniform_(-0.5, 0.5)
    return model, "\n".join(lines)
