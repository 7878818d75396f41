"""Measuring and refitting the Hopper cost model, through the built probe."""

import json
import os

import numpy as np
import pytest

import refit_cost_model
from cost_model import constants, sample
from cost_model.fit import Data, fit, pick_excess
from cost_model.probe import Probe
from cost_model.timings import Timings, read_timings, write_timings

BUILD = constants.ROOT / os.environ.get("BUILD_DIR", "build")
PROBE = BUILD / "bench/cost_model_probe"
TABLE = np.array(list(constants.read_table().values()))
ROWS = sample.interleave(sample.default_sources())

pytestmark = pytest.mark.skipif(not PROBE.exists(), reason="bench/cost_model_probe is not built")


def made_up_timings(target, rows, truth, noise=0.0):
    """The tiles that a measurement would choose, with the times that the constants `truth` give them."""
    rng = np.random.default_rng(0)
    timings = Timings(target)
    with Probe([PROBE, target]) as probe:
        for row in rows:
            (problem,) = probe.ask("problem", row)
            if tiles := sample.choose_tiles(probe, 12):
                probe.ask("forget")
                probe.ask("keep", *tiles)
                times = probe.estimate(truth) * np.exp(rng.normal(0, noise, len(tiles)))
                timings.problems[problem] = dict(zip(tiles, times, strict=True))
    return timings


def test_a_refit_recovers_the_ranking_of_known_constants():
    truth = TABLE * np.exp(np.random.default_rng(1).normal(0, 0.6, len(TABLE)))
    with Data(PROBE, {"h100": made_up_timings("h100", ROWS[:150], truth, noise=0.005)}, TABLE) as data:
        fitted = fit(data, data.problems[:100], TABLE, spread=0.2)
        before, after = (
            np.mean([pick_excess(p, estimates) for p in data.problems[100:]])
            for estimates in (data.estimate(TABLE), data.estimate(fitted))
        )
    assert before > 0.015
    assert after < min(0.006, before / 4)


def test_constants_that_no_timing_concerns_keep_their_values():
    forward = [row for row in ROWS[:30] if json.loads(row)["op"] == "conv"]
    with Data(PROBE, {"h200": made_up_timings("h200", forward, TABLE * 1.3)}, TABLE) as data:
        fitted = dict(zip(constants.read_table(), fit(data, data.problems, TABLE, 0.2), strict=True))
    moved = {name for name, value in constants.read_table().items() if fitted[name] != value}
    assert "launch_microseconds" in moved
    assert not any(name.startswith("weight_gradient") for name in moved)


@pytest.mark.parametrize("target", ["h100", "h200"])
def test_the_first_tile_to_time_is_the_one_that_select_picks(target):
    checked = 0
    with Probe([PROBE, target]) as probe:
        for row in ROWS[:40]:
            probe.ask("problem", row)
            if tiles := sample.choose_tiles(probe, 4):
                assert [tiles[0]] == probe.ask("pick")
                checked += 1
    assert checked > 30


def test_estimates_follow_the_bandwidth_of_the_memory():
    row = {"op": "conv", "dtype": "f16", "layout": "channels_last", "batch": 256, "input": [56, 56]}
    row |= {"in_channels": 256, "out_channels": 64, "kernel": 1}
    least = {}
    for target in ("h100", "h200", "unknown:sm_90a:132sm"):
        (times,) = made_up_timings(target, [json.dumps(row)], TABLE).problems.values()
        least[target] = min(times.values())
    assert 1.25 < least["h100"] / least["h200"] < 4800 / 3350
    assert least["unknown:sm_90a:132sm"] == least["h200"]


def test_held_out_problems_and_tiles_that_are_gone_are_left_out():
    held_out = sample.read_rows(constants.ROOT / "workloads/held_out.jsonl")[2]
    timings = made_up_timings("h100", [ROWS[0], held_out], TABLE)
    usable = next(iter(timings.problems))
    timings.problems[usable] |= {"removed BLOCK_M=64": 1.0, "gemm_tma_wgmma BLOCK_M=64": 1.0}
    with Data(PROBE, {"h100": timings}, TABLE) as data:
        assert [(p.json, len(p.tiles)) for p in data.problems] == [(usable, 12)]
        assert data.dropped == 14


def test_any_prefix_of_the_problems_is_balanced():
    for source in sample.default_sources():
        for count in (20, 60, 200):
            assert abs(sum(row in source for row in ROWS[:count]) - count * len(source) / len(ROWS)) < 2


def test_files_read_back(tmp_path):
    timings = Timings("h100", {"{}": {"a X=1 Y=0": 2.5, "b Z=3": 4.0}, "{ }": {"a X=2": 1e4}})
    write_timings(tmp_path / "h100.txt", timings)
    assert read_timings(tmp_path / "h100.txt") == timings
    for wrong in ("a 1 nan", "a 1 2 3", "c 1 2"):
        (tmp_path / "wrong.txt").write_text(f"target h100\nproblem {{}}\ncolumns a X\n{wrong}\n")
        with pytest.raises(ValueError, match="wrong.txt:4"):
            read_timings(tmp_path / "wrong.txt")

    header = tmp_path / "constants.hpp"
    header.write_text(constants.HEADER.read_text())
    constants.write_table(TABLE * 2, header)
    assert list(constants.read_table(header).values()) == pytest.approx(TABLE * 2)


def test_one_command_measures_and_refits_on_the_emulator(tmp_path, capsys):
    row = {"op": "conv", "dtype": "f16", "layout": "channels_last", "batch": 1, "input": [8, 8]}
    row |= {"in_channels": 64, "out_channels": 32, "kernel": 1}
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    options = ["--measure", 600, "--tiles", 2, "--jobs", 2, "--workload", tmp_path / "rows.jsonl"]
    options += ["--timings", tmp_path, "--probe", BUILD / "tests/emulated_probe"]
    refit_cost_model.main(list(map(str, options)))
    assert [len(times) for times in read_timings(tmp_path / "h100.txt").problems.values()] == [2]
    assert "refit, held out" in capsys.readouterr().out


def test_with_no_gpu_measuring_fails_and_writes_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("KSTAMP_DRIVER", str(tmp_path / "none"))
    with pytest.raises(SystemExit, match="error"):
        refit_cost_model.main(["--measure", "10", "--timings", str(tmp_path)])
    assert "driver" in capfd.readouterr().err
    assert not list(tmp_path.iterdir())
