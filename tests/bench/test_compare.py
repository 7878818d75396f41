"""The comparison's arithmetic and flow, with a scripted kstamp and scripted peer times."""

import json
import sys
from types import SimpleNamespace

import pytest

import compare
from results import Row, calls_per_graph, floor_us, summarise

MIB = 1 << 20


@pytest.mark.parametrize(
    ("size", "calls"), [(0, 32), (8 * MIB, 32), (10 * MIB, 26), (64 * MIB, 4), (2048 * MIB, 4)]
)
def test_a_graph_holds_256_mib_in_4_to_32_calls(size, calls):
    assert calls_per_graph(size) == calls


@pytest.mark.parametrize(
    ("problem", "operations", "gpu", "expected"),
    [
        ({"dtype": "f16"}, 1, "NVIDIA H100 80GB HBM3", 43 / 3),
        ({"dtype": "f16"}, 1, "NVIDIA H200", 10),
        ({"dtype": "bf16"}, 24e9, "h100", 30),
        ({"dtype": "f32", "math": "tf32"}, 24e9, "h100", 60),
        ({"dtype": "f32", "math": "exact"}, 24e9, "h100", 400),
        ({"dtype": "f16"}, 24e9, "NVIDIA L4", None),
    ],
)
def test_the_floor_is_the_slower_of_memory_and_arithmetic(problem, operations, gpu, expected):
    assert floor_us(problem, operations, 43e6, gpu) == pytest.approx(expected)


def test_summary():
    summary = summarise(
        [
            Row("a", {}, "gemm_tma_wgmma", ours_us=1, untuned_us=2, peer_us=2),
            Row("b", {}, "gemm_tma_wgmma", ours_us=1, untuned_us=2, peer_us=8),
            Row("stem", {}, "direct_tiled", ours_us=2, peer_us=1),
            Row("no peer", {}, "gemm_tma_wgmma", ours_us=1),
        ]
    )
    assert (summary.rows, summary.compared) == (4, 3)
    assert (summary.geomean, summary.untuned_geomean) == pytest.approx((2, 2))
    assert (summary.worst_name, summary.worst_ratio) == ("stem", 0.5)


def test_a_file_with_no_times_has_no_mean():
    assert summarise([Row("a", {})]).geomean is None


def result(name, passed=True):
    return {
        "name": name,
        "passed": passed,
        "error": None if passed else "wrong result",
        "worst_error": 0.25,
        "microseconds": 10.0 if passed else None,
        "operations": 8e8,
        "bytes": 6e6,
        "strategy": "gemm_tma_wgmma",
        "tile": {"BLOCK_N": 64},
        "problem": {"op": name, "dtype": "f16"},
    }


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the comparison over files that hold what kstamp is to print for them."""

    def make_cases(problem):
        if problem["op"] == "bad peer":
            raise RuntimeError("no engine\nfor this")
        return [SimpleNamespace(peer=20.0, eager=35.0, compiled=None, may_wait=problem["op"] == "waits")]

    timing = SimpleNamespace(
        describe_machine=lambda: {"gpu": "NVIDIA H100"},
        make_cases=make_cases,
        find_engines=make_cases,
        time_calls=lambda calls: calls[0],
        waits_for_gpu=lambda call: True,
        time_kernels=lambda calls: calls[0] * 2,
        release_memory=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "timing", timing)
    kstamp = tmp_path / "kstamp"
    kstamp.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo kstamp 9.9\n'
        '[ "$1" = tune ] && touch "$KSTAMP_CACHE_DIR/tuned" && exec echo {}\n'
        '[ -e "$KSTAMP_CACHE_DIR/tuned" ] && exec sed s/10.0/5.0/ "$4"\ncat "$4"\n'
    )
    kstamp.chmod(0o755)

    def run(files, *flags):
        paths = [tmp_path / f"{number}.jsonl" for number in range(len(files))]
        for path, rows in zip(paths, files, strict=True):
            path.write_text(json.dumps({"gpu": "NVIDIA H100", "rows": rows}) if rows else "")
        saved = tmp_path / "saved.json"
        status = compare.main([*map(str, paths), "--kstamp", str(kstamp), "--json", str(saved), *flags])
        return status, json.loads(saved.read_text())

    return run


def test_a_row_is_printed_and_saved(run, capsys):
    status, saved = run([[result("good")]])
    assert status == 0
    assert saved["machine"] == {"gpu": "NVIDIA H100", "kstamp": "9.9"}
    assert saved["files"][0]["rows"][0]["ratio"] == 2
    lines = capsys.readouterr().out.splitlines()
    assert lines[-2].split() == ["good", "10.0", "-", "20.0", "2.00", "35.0", "2.0", "gemm_tma_wgmma"]
    assert lines[-1].startswith("geometric mean 2.000 over 1 of 1 rows; worst 2.00")


def test_each_file_is_timed_before_and_after_it_is_tuned(run, capsys):
    files = run([[result("good")], [result("good")]], "--tune", "--budget", "1s")[1]["files"]
    assert [(file["rows"][0]["untuned_us"], file["rows"][0]["ours_us"]) for file in files] == [(10, 5)] * 2
    assert "geometric mean 4.000 over 1 of 1 rows; untuned 2.000" in capsys.readouterr().out


def test_a_peer_that_no_graph_can_hold_is_profiled_and_marked(run, capsys):
    rows = run([[result("waits"), result("good")]])[1]["files"][0]["rows"]
    assert [(row["peer_us"], row["peer_is_profiled"]) for row in rows] == [(40, True), (20, False)]
    assert capsys.readouterr().out.count("its kernels' times summed") == 1


def test_eager_can_be_skipped(run):
    assert run([[result("good")]], "--no-eager")[1]["files"][0]["rows"][0]["eager_us"] is None


def test_failures_are_reported_and_the_run_goes_on(run, capsys):
    status, saved = run([None, [result("bad peer"), result("wrong", passed=False), result("good")]])
    assert status == 1
    assert [row["ratio"] for row in saved["files"][0]["rows"]] == [None, None, 2]
    printed = capsys.readouterr()
    assert "0.jsonl: kstamp run gave no results" in printed.err
    assert "FAILED peer: RuntimeError: no engine" in printed.out
    assert "FAILED kstamp: wrong result" in printed.out
    assert "over 1 of 3 rows" in printed.out


def test_the_package_times_rows_in_this_process(tmp_path):
    kstamp = pytest.importorskip("kstamp")
    try:
        kstamp.Runtime()
    except kstamp.Error:
        pytest.skip("there is no GPU")
    row = {"op": "roi_pool", "dtype": "f32", "channels": 4, "input": [9, 9], "num_rois": 2, "pooled": 2}
    file = tmp_path / "rows.jsonl"
    file.write_text(json.dumps([row | {"name": "good"}, row | {"tile": {"BLOCK_Q": 1}}]))
    good, bad = compare.Package().run(str(file), "direct")
    assert (good.name, good.strategy, good.error) == ("good", "direct", None) and good.ours_us > 0
    assert bad.name == "rows 2" and "BLOCK_Q" in bad.error


def test_peers_that_are_timed_in_several_processes_come_back_to_their_rows(run):
    files = [[result("good"), result("bad peer"), result("waits")], [result("wrong", False), result("good")]]
    assert run(files, "--jobs", "3") == run(files)
