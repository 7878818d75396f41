"""Writes tiny_resnet.onnx, which scripts/demo and network.cpp run. Its weights are random. Needs onnx."""

from pathlib import Path

import torch
from torch import nn


def conv_bn(in_channels: int, out_channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(out_channels)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(values, 0.5, 1.0)
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False), norm)


class TinyResNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.first, self.second = conv_bn(3, 8), conv_bn(8, 8), conv_bn(8, 8)
        self.pool, self.fc = nn.MaxPool2d(2), nn.Linear(8, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.stem(image).relu())
        x = (x + self.second(self.first(x).relu())).relu()
        return self.fc(x.mean((2, 3)))


torch.manual_seed(0)
torch.onnx.export(
    TinyResNet().eval(),
    (torch.zeros(1, 3, 32, 32),),
    Path(__file__).with_suffix(".onnx"),
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    do_constant_folding=False,  # Keeps the batch-norms.
    dynamo=False,
)
