"""The draw of layers gives a workload, and the same one for the same seed."""

import json
import random
from itertools import islice

import pytest

nn = pytest.importorskip("torch.nn")
draw_layers = pytest.importorskip("draw_layers")


def network():
    twice = [nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2) for _ in range(2)]
    others = [nn.Conv2d(8, 16, 1), nn.ConvTranspose2d(16, 4, 2, 2), nn.Conv2d(4, 4, (1, 5))]
    return nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), *twice, *others)


def test_it_finds_each_distinct_convolution():
    layers = draw_layers.layers_of(network)
    assert [layer["kernel"] for layer in layers] == [[7, 7], [3, 3], [1, 1], [1, 5]]
    assert layers[1] == {
        **{"in_channels": 8, "out_channels": 8, "groups": 2, "input": [112, 112], "kernel": [3, 3]},
        **{"stride": [1, 1], "padding": [2, 2], "dilation": [2, 2]},
    }


def test_a_seed_gives_one_valid_workload(tmp_path):
    kstamp = pytest.importorskip("kstamp")
    first, again, other = (
        list(islice(draw_layers.draw([{"tiny": network}], random.Random(seed)), 30)) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert {row["op"] for row in first} == set(draw_layers.OPS.values())
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, first)))
    assert len(kstamp.read_workload(tmp_path / "rows.jsonl")) == 30
