"""Which problems and tiles to time."""

import json
import math
import random
from collections import Counter
from pathlib import Path

import numpy as np

from .constants import ROOT, read_table
from .probe import Probe

WORKLOADS = ["resnet50", "resnet50_batch1", "resnet50_backward", "yolov8s", "yolov8s_nchw_tf32", "large"]
RANDOM_LAYERS = 80
DRAWN_LAYERS = Path(__file__).with_name("layers.jsonl")


def read_rows(path: Path) -> list[str]:
    """Of a workload file that has a row on each line."""
    return [line for line in path.read_text().splitlines() if line.startswith("{")]


def held_out_problems(probe: Probe) -> set[str]:
    """The benchmark's problems that no fit may see, as canonical JSON."""
    return {probe.ask("problem", row)[0] for row in read_rows(ROOT / "workloads/held_out.jsonl")}


def random_layer(rng: random.Random) -> str:
    """A plausible layer that takes at most a few hundred microseconds."""
    channels = [16, 24, 32, 40, 48, 64, 72, 80, 96, 120, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024]
    epilogues = [[], ["bias", "relu"], ["bias", "silu"], ["bias", "gelu"], ["bias", "residual", "relu"]]
    while True:
        inputs, outputs = rng.choice(channels), rng.choice([*channels, 4, 20, 84, 255])
        batch, height = 2 ** rng.randrange(8), round(7 * 2 ** rng.uniform(0, 5))
        width = rng.choice([height, height * 4 // 3])
        kernel, stride = rng.choice([(1, 1)] * 5 + [(3, 1)] * 5 + [(3, 2), (3, 2), (5, 1)])
        pixels = batch * height * width
        operations = 2 * pixels * inputs * outputs * (kernel / stride) ** 2
        if 1e8 < operations < 1e11 and pixels * (inputs + outputs) < 1e8 and inputs <= 16 * outputs:
            break
    row = {"op": "conv", "dtype": "f16", "layout": "channels_last", "batch": batch, "input": [height, width]}
    row |= {"in_channels": inputs, "out_channels": outputs}
    row |= {"kernel": kernel, "stride": stride, "padding": kernel // 2}
    kind = rng.random()
    if kind < 0.25:
        row |= {"op": rng.choice(["conv_backward_data", "conv_backward_weight"]), "dtype": "bf16"}
    else:
        row["epilogue"] = rng.choice(epilogues)
    if kind > 0.9:
        row |= {"dtype": "f32", "math": "tf32", "layout": rng.choice(["channels_first", "channels_last"])}
    return json.dumps(row)


def default_sources() -> list[list[str]]:
    rng = random.Random(0)
    sources = [read_rows(ROOT / f"workloads/{name}.jsonl") for name in WORKLOADS]
    return [*sources, read_rows(DRAWN_LAYERS), [random_layer(rng) for _ in range(RANDOM_LAYERS)]]


def interleave(sources: list[list[str]]) -> list[str]:
    """All rows, in an order of which any prefix holds the same share of each source."""
    rng = random.Random(0)
    placed = [
        ((i + 0.5) / len(rows), row) for rows in sources for i, row in enumerate(rng.sample(rows, len(rows)))
    ]
    return [row for _, row in sorted(placed)]


def choose_tiles(probe: Probe, count: int) -> list[str]:
    """Up to `count` tiles of the probe's problem: the model's pick, then those that a refit might pick."""
    tiles = probe.ask("candidates")
    if not tiles:
        return []
    probe.ask("forget")
    probe.ask("keep", *tiles)
    table = read_table()
    constants = np.array(list(table.values()))
    estimates = probe.estimate(constants)
    ranked = np.argsort(estimates, kind="stable").tolist()

    # The picks for a faster and a slower memory are those of the other Hopper models.
    is_memory = np.array([name == "memory_bytes_per_microsecond" for name in table])
    other_gpus = [
        int(probe.estimate(constants * factor**is_memory).argmin(axis=0)) for factor in (1.43, 1 / 1.43)
    ]

    rng = np.random.default_rng(0)
    wins = Counter(
        int(probe.estimate(constants * np.exp(rng.normal(0, spread, len(constants)))).argmin(axis=0))
        for spread in [0.2, 0.5] * 20
    )
    leaders: dict[str, int] = {}
    for i in ranked:
        if estimates[i] < 1.3 * estimates[ranked[0]]:
            leaders.setdefault(tiles[i].split()[0], i)
    likely = [ranked[0], *other_gpus, *leaders.values(), *(i for i, _ in wins.most_common()), *ranked]

    # A quarter come from further down the ranking, to find what the model underrates.
    chosen = list(dict.fromkeys(likely))[: math.ceil(count * 3 / 4)]
    explored = rng.permutation(ranked[: 4 * count]).tolist()
    return [tiles[i] for i in list(dict.fromkeys(chosen + explored))[:count]]
