#!/usr/bin/env python3
"""Prints a seeded sample of the convolutions of real networks, and of their gradients, as a workload file.

It draws a family, a network and its layers, and for each layer an op, a type, a layout and a batch.
"""

import argparse
import json
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

Row = dict[str, Any]
Family = Mapping[str, Callable[[], nn.Module]]

OPS = {"conv": "conv", "data": "conv_backward_data", "weight": "conv_backward_weight"}
TYPES = ({"dtype": "f16"}, {"dtype": "bf16"}, {"dtype": "f32", "math": "tf32"})
LAYOUTS = ("channels_last", "channels_first")
BATCHES = (1, 8, 32, 64)
MOST_ELEMENTS = 2**27
"""Of a row's input or output. A larger batch than that allows is not one that people run."""


class Convolutions(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Row] = []

    def __torch_dispatch__(
        self, op: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: Row | None = None
    ) -> object:
        if op is torch.ops.aten.convolution.default and args[0].dim() == 4 and not args[6]:
            x, weight, _, stride, padding, dilation, _, _, groups = args
            row = {"in_channels": x.shape[1], "out_channels": weight.shape[0], "groups": groups}
            row |= {"input": list(x.shape[2:]), "kernel": list(weight.shape[2:])}
            row |= {"stride": stride, "padding": padding, "dilation": dilation}
            if row not in self.rows:
                self.rows.append(row)
        return op(*args, **(kwargs or {}))


def layers_of(make: Callable[[], nn.Module]) -> list[Row]:
    """The distinct ones, found with no memory and no arithmetic."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            with torch.device("meta"):
                model = make().eval()
                shape = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
                with Convolutions() as seen:
                    model(torch.empty(1, *shape))
        except (RuntimeError, NotImplementedError):  # It reads a tensor's values.
            return []
    return list(seen.rows)


def timm_families() -> list[Family]:
    import timm  # noqa: PLC0415 - only this source needs it

    return [
        {name: partial(timm.create_model, name) for name in timm.list_models(module=module)}
        for module in timm.list_modules()
    ]


def torchvision_families() -> list[Family]:
    families: dict[str, dict[str, Callable[[], nn.Module]]] = {}
    for name in torchvision.models.list_models(torchvision.models):
        builder = torchvision.models.get_model_builder(name)
        families.setdefault(builder.__module__, {})[name] = builder
    return list(families.values())


def draw(families: Sequence[Family], generator: random.Random) -> Iterator[Row]:
    while True:
        family = generator.choice(families)
        network = generator.choice(sorted(family))
        layers = layers_of(family[network])
        # So that a transformer's one convolution is as rare here as it is in use.
        count = len(layers) // 4 + (generator.random() < 0.2)
        for layer in generator.sample(layers, min(3, count, len(layers))):
            op = generator.choice(list(OPS) if layer["in_channels"] > 3 else ["conv", "weight"])
            elements = math.prod(layer["input"]) * max(
                layer["in_channels"], layer["out_channels"] // math.prod(layer["stride"])
            )
            batch = generator.choice([n for n in BATCHES if n == 1 or n * elements <= MOST_ELEMENTS])
            kind, layout = generator.choice(TYPES), generator.choice(LAYOUTS)
            name = (
                f"{network}.{op}.n{batch}.{layer['input'][0]}.c{layer['in_channels']}.k{layer['out_channels']}"
                f".f{layer['kernel'][0]}x{layer['kernel'][1]}.s{layer['stride'][0]}.g{layer['groups']}"
                f".{kind.get('math', kind['dtype'])}.{'nhwc' if layout == LAYOUTS[0] else 'nchw'}"
            )
            yield {"name": name, "op": OPS[op], "batch": batch, **kind, "layout": layout, **layer}


def main(argv: Sequence[str] | None = None) -> None:
    sources = {"timm": timm_families, "torchvision": torchvision_families}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    parser.add_argument("--count", type=int, default=150, help="default: 150")
    parser.add_argument("--source", choices=sources, default="timm", help="default: timm")
    arguments = parser.parse_args(argv)
    print(f"seed {arguments.seed}", file=sys.stderr)
    families = [family for family in sources[arguments.source]() if family]
    rows: dict[str, Row] = {}
    for row in draw(families, random.Random(arguments.seed)):
        if len(rows) >= arguments.count:
            break
        if rows.setdefault(row["name"], row) is row:
            print(json.dumps(row))


if __name__ == "__main__":
    main()
