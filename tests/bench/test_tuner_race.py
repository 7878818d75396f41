"""The race against Kernel Tuner: its templates, and its arithmetic with scripted runners."""

import math
import time

import pytest

import tuner_race

TIMES = {1: 20.0, 2: 10.2, 4: 10.0, 8: None}
# The emulator runs one block at a time, so a global array can stand for its shared memory.
SHARED_ON_HOST = """#ifndef __CUDACC_VER_MAJOR__
#define __shared__
extern "C" { float staged[12288]; }
#endif
"""


def swept(best):
    trials = [
        {"tile": {"-Dtile_x": tile}, "microseconds": us, "ended_at": time.time() + 4}
        for tile, us in TIMES.items()
    ]
    return {"trials": trials, "tile": {"-Dtile_x": best}, "microseconds": TIMES[best]}


@pytest.mark.parametrize(
    ("found", "arrival", "wins"), [(2, 9.0, True), (2, 7.0, False), (1, math.inf, False)]
)
def test_kstamp_must_come_near_in_half_the_time(found, arrival, wins, monkeypatch, tmp_path):
    def tune(self, row, label, *options):
        return swept(4 if options else found), 4.0

    def peer(self, row, strategy, seed, limit, near):
        assert limit == pytest.approx(10, 0.01) and [dict(config) for config in near] == [
            {"tile_x": 2},
            {"tile_x": 4},
        ]
        return [
            (at, tuner_race.config_of({"tile_x": tile})) for at, tile in ((1.0, 8), (2.0, 1), (arrival, 2))
        ]

    monkeypatch.setattr(tuner_race.Race, "tune", tune)
    monkeypatch.setattr(tuner_race.Race, "peer", peer)
    assert tuner_race.main(["--out", str(tmp_path), "--strategies", "pso"]) == (0 if wins else 1)


@pytest.mark.parametrize("row", tuner_race.read_rows(), ids=lambda row: row["entry"])
def test_a_template_agrees_with_numpy(row, emulated_tuner, tmp_path):
    numpy = pytest.importorskip("numpy")
    m, n, k = 256, 512, 32
    generator = numpy.random.default_rng(0)
    if row["entry"] == "gemm":
        inputs = [generator.uniform(-1, 1, shape) for shape in ((m, k), (k, n))]
        expected = inputs[0] @ inputs[1]
    else:
        inputs = [generator.uniform(-1, 1, (m + 4, n + 4))]
        expected = sum(inputs[0][t // 5 : t // 5 + m, t % 5 : t % 5 + n] / (1 + t) for t in range(25))
    arguments = list(row["arguments"])
    for place, (key, values) in enumerate([("expected", expected), *(("file", each) for each in inputs)]):
        numpy.save(tmp_path / f"{place}.npy", values)
        arguments[place] = arguments[place] | {key: tmp_path / f"{place}.npy"}
    small = tuner_race.shuffled(row, 1) | {
        "sizes": {"m": m, "n": n, "k": k},
        "arguments": arguments,
        "reference": None,
    }
    small["template"] = tmp_path / "emulated.cu"
    small["template"].write_text(f'{SHARED_ON_HOST}#include "{row["template"]}"\n')
    [result] = emulated_tuner.tune([small], top=2, timeout_seconds=300)
    assert [trial.outcome for trial in result.trials] == ["timed", "timed"]
