"""The table and the chart of whole networks."""

import json
from xml.etree import ElementTree

import pytest

import model_report


def result(network, side, microseconds, error=1e-3):
    figures = {"microseconds": microseconds, "error": error, "peak_bytes": microseconds}
    return {"network": network, "batch": 8, "side": side} | figures


def test_a_network_is_listed_with_its_ratios_and_a_failed_one_is_left_out(tmp_path, capsys):
    failed = {"network": "other", "batch": 8, "side": "compile", "failure": "its process died"}
    results = [
        result("a<b", "kstamp", 1000, 5e-4),
        result("a<b", "compile", 2500),
        result("other", "kstamp", 1),
    ]
    (tmp_path / "results.json").write_text(json.dumps({"results": [*results, failed]}))
    model_report.main([str(tmp_path / "results.json"), "--chart", str(tmp_path / "chart.svg")])
    assert capsys.readouterr().out.splitlines()[2:] == ["| a&lt;b | 8 | 1,000 | 2,500 | 2.50 | 0.50 | 0.40 |"]
    assert {"a<b, batch 8", "2.50"} <= {
        element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()
    }


def test_results_with_no_peer_are_refused(tmp_path, capsys):
    (tmp_path / "results.json").write_text(json.dumps({"results": [result("a", "kstamp", 1)]}))
    with pytest.raises(SystemExit):
        model_report.main([str(tmp_path / "results.json")])
    assert "both kstamp and compile" in capsys.readouterr().err
