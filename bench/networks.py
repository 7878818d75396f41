"""Whole networks with seeded random weights, for the benchmarks and the tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.nn import functional


def conv_norm_silu(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, add: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_norm_silu(width, width, 3), conv_norm_silu(width, width, 3))
        self.add = add

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x) if self.add else self.body(x)


class SplitBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, depth: int, add: bool) -> None:
        super().__init__()
        self.first = conv_norm_silu(inputs, outputs)
        self.last = conv_norm_silu((2 + depth) * outputs // 2, outputs)
        self.blocks = nn.ModuleList(Bottleneck(outputs // 2, add) for _ in range(depth))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Pyramid(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = conv_norm_silu(width, width // 2), conv_norm_silu(2 * width, width)
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(self.pool(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):  # type: ignore[misc]
    """The layers of YOLOv8s, up to its raw heads."""

    def __init__(self) -> None:
        super().__init__()

        def stage(width: int, depth: int) -> list[nn.Module]:
            return [conv_norm_silu(width // 2, width, 3, 2), SplitBlock(width, width, depth, True)]

        def heads(middle: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    conv_norm_silu(width, middle, 3),
                    conv_norm_silu(middle, middle, 3),
                    nn.Conv2d(middle, outputs, 1),
                )
                for width in (128, 256, 512)
            )

        self.p3 = nn.Sequential(conv_norm_silu(3, 32, 3, 2), *stage(64, 1), *stage(128, 2))
        self.p4, self.p5 = nn.Sequential(*stage(256, 2)), nn.Sequential(*stage(512, 1), Pyramid(512))
        necks = ((768, 256), (384, 128), (384, 256), (768, 512))
        self.neck = nn.ModuleList(SplitBlock(inputs, outputs, 1, False) for inputs, outputs in necks)
        self.down = nn.ModuleList(conv_norm_silu(width, width, 3, 2) for width in (128, 256))
        self.boxes, self.classes = heads(64, 64), heads(128, 80)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        up = partial(functional.interpolate, scale_factor=2.0)
        p3 = self.p3(x)
        p4 = self.p4(p3)
        p5 = self.p5(p4)
        p4 = self.neck[0](torch.cat([up(p5), p4], 1))
        p3 = self.neck[1](torch.cat([up(p4), p3], 1))
        p4 = self.neck[2](torch.cat([self.down[0](p3), p4], 1))
        p5 = self.neck[3](torch.cat([self.down[1](p4), p5], 1))
        levels = zip((p3, p4, p5), self.boxes, self.classes, strict=True)
        return [torch.cat([boxes(level), classes(level)], 1) for level, boxes, classes in levels]


class NormBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        halves = [
            (nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1))
            for width in (inputs, outputs)
        ]
        self.body = nn.Sequential(*halves[0], *halves[1])
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.skip(x)


def vae_decoder() -> nn.Module:
    """Stable Diffusion's, less its one attention layer."""
    layers: list[nn.Module] = [nn.Conv2d(4, 512, 3, padding=1), NormBlock(512, 512), NormBlock(512, 512)]
    for inputs, width in pairwise((512, 512, 512, 256, 128)):
        layers += [NormBlock(inputs, width), NormBlock(width, width), NormBlock(width, width)]
        if width != 128:
            layers += [nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, padding=1)]
    return nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, padding=1))


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, widths: Sequence[int] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def double(inputs: int, outputs: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for width in (inputs, outputs):
                layers += [
                    nn.Conv2d(width, outputs, 3, padding=1, bias=False),
                    nn.BatchNorm2d(outputs),
                    nn.ReLU(),
                ]
            return nn.Sequential(*layers)

        self.down = nn.ModuleList(double(*pair) for pair in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(double(2 * width, width) for width in widths[-2::-1])
        self.pool, self.head = nn.MaxPool2d(2), nn.Conv2d(widths[0], 8, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.down:
            x = down(self.pool(x) if skips else x)
            skips.append(x)
        for grow, up, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = up(torch.cat([skip, grow(x)], 1))
        return self.head(x)


def vocoder() -> nn.Module:
    import transformers  # noqa: PLC0415 - only this network needs it

    return transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(initializer_range=0.03))


def from_timm(name: str) -> nn.Module:
    import timm  # noqa: PLC0415 - only these networks need it

    return timm.create_model(name)


class MainOutput(nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = torchvision.models.get_model(name, weights_backbone=None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)["out"]


@dataclass(frozen=True)
class Network:
    make: Callable[[], nn.Module]
    shape: Sequence[int] = (3, 224, 224)
    """Of one input, without the batch."""
    batch: int = 64
    """The larger of the two batches that are timed."""

    def build(self, device: str) -> nn.Module:
        """In evaluation mode, with weights that make every layer count, and calibrated batch-norms."""
        torch.manual_seed(0)
        model = self.make().to(device).eval()
        for parameter in model.parameters():
            # Layer scales and the last norm of a block often start at zero, which would hide the block.
            if parameter.abs().max() < 1e-3:
                parameter.data.uniform_(0.1, 0.3)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
        with torch.no_grad():
            model(self.example(min(self.batch, 8), device))
        return model.eval()

    def example(self, batch: int, device: str) -> torch.Tensor:
        return torch.rand(batch, *self.shape, device=device) * 2 - 1

    def export(self, model: nn.Module, path: Path, dynamo: bool) -> None:
        """With the input "x", whose first extent is the symbolic size "batch"."""
        example = (self.example(2, str(next(model.parameters()).device)),)
        batch = (
            {"dynamic_shapes": ({0: "batch"},), "verbose": False}
            if dynamo
            else {"dynamic_axes": {"x": {0: "batch"}}}
        )
        torch.onnx.export(model, example, str(path), input_names=["x"], dynamo=dynamo, **batch)


NETWORKS = {
    "resnet50": Network(torchvision.models.resnet50),
    "mobilenet_v2": Network(torchvision.models.mobilenet_v2),
    "efficientnet_b0": Network(torchvision.models.efficientnet_b0),
    "convnext_tiny": Network(torchvision.models.convnext_tiny),
    "yolov8s": Network(Detector, (3, 640, 640), 16),
    "unet": Network(UNet, (3, 512, 512), 8),
    "vae_decoder": Network(vae_decoder, (4, 64, 64), 4),
    "hifigan": Network(vocoder, (400, 80), 8),
}

TORCHVISION_FAMILIES = (
    "alexnet",
    "densenet121",
    "efficientnet_v2_s",
    "mnasnet1_0",
    "mobilenet_v3_large",
    "regnet_y_800mf",
    "resnext50_32x4d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "vgg16_bn",
)
TIMM_FAMILIES = (
    "convmixer_768_32",
    "convnextv2_atto",
    "cspdarknet53",
    "dla34",
    "dpn68",
    "ese_vovnet39b",
    "fbnetc_100",
    "ghostnet_100",
    "hrnet_w18_small",
    "inception_next_atto",
    "inception_v3",
    "mixnet_s",
    "nf_resnet26",
    "poolformer_s12",
    "repvgg_a0",
    "res2net50_26w_4s",
    "resnest14d",
    "resnetv2_50",
    "resnetv2_50d_gn",
    "rexnet_100",
    "selecsls42b",
    "seresnet50",
    "tf_efficientnetv2_b0",
    "xception41",
)
OTHER_NETWORKS = (
    {name: Network(partial(torchvision.models.get_model, name)) for name in TORCHVISION_FAMILIES}
    | {name: Network(partial(from_timm, name)) for name in TIMM_FAMILIES}
    | {
        name: Network(partial(MainOutput, name), batch=8)
        for name in ("deeplabv3_mobilenet_v3_large", "fcn_resnet50")
    }
)

UNSEEN_NETWORKS = {
    name: Network(partial(from_timm, name))
    for name in (
        "convformer_s18",
        "gcresnet33ts",
        "hardcorenas_a",
        "hgnetv2_b2",
        "inception_v4",
        "mobilenetv4_conv_medium",
        "rdnet_tiny",
        "repvit_m1_1",
        "skresnet18",
        "starnet_s2",
    )
}
"""They show how general the rules are. docs/performance.md says which three have guided a change."""

ALL_NETWORKS = NETWORKS | OTHER_NETWORKS | UNSEEN_NETWORKS
