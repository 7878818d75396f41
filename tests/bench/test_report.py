"""The tables and the chart, from scripted results."""

import json
from xml.etree import ElementTree

import pytest

import report
from compare import report_of
from results import Row


def test_means_losses_and_failures_are_reported(tmp_path, capsys):
    rows = [
        Row("wins", {}, ours_us=1, untuned_us=2, peer_us=8, eager_us=9, floor_us=0.5),
        Row("loses", {}, ours_us=4, untuned_us=8, peer_us=2, eager_us=4, floor_us=2),
        Row("broken", {}, error="wrong"),
    ]
    saved, chart, page = (tmp_path / name for name in ("saved.json", "chart.svg", "rows.md"))
    saved.write_text(json.dumps(report_of({}, {"folder/a<b.jsonl": rows})))
    report.main([str(saved), "--chart", str(chart), "--rows", str(page)])

    printed = capsys.readouterr().out
    assert "| `a<b` | 2 of 3 | 2.00 | 0.50 | 1.00 | 0.25 | 3.00 | 2.00 |" in printed
    assert [name in printed for name in ("wins", "loses", "broken")] == [False, True, True]
    assert "| wins | 1.0 | 2.0 | 8.0 | 9.0 | 0.5 | 8.00 |" in page.read_text()
    dots = [float(dot.get("cx")) for dot in ElementTree.parse(chart).findall("{*}circle")]
    assert dots == [report.LEFT + report.WIDTH, report.LEFT + report.WIDTH / 5]


def test_results_that_were_not_tuned_have_no_columns_for_that():
    table = report.summary_table({"a": [Row("a", {}, ours_us=2, peer_us=3, floor_us=1)]}).splitlines()
    assert table[0] == "| workload | rows | speed-up | worst row | time ÷ floor |"
    assert table[2] == "| `a` | 1 | 1.50 | 1.50 | 2.00 |"


def test_a_file_of_another_kind_is_refused(tmp_path, capsys):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(SystemExit):
        report.main([str(tmp_path / "other.json")])
    assert "cannot read the results" in capsys.readouterr().err
