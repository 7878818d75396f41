#!/usr/bin/env python3
"""Turns the results of `models.py --json` into a Markdown table and an SVG chart."""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from report import LEFT, LINE, TOP, TUNED, UNTUNED, WIDTH, grid_line, svg, table

Sides = Mapping[str, Mapping[str, Any]]
Runs = Mapping[tuple[str, int], Sides]

COLUMNS = {
    "kstamp": "kstamp",
    "frozen": "frozen",
    "onnx": "from ONNX",
    "compile": "`torch.compile`",
    "max-autotune": "`max-autotune`",
}


def read_runs(files: Sequence[Path]) -> Runs:
    """Those that both kstamp and torch.compile finished."""
    runs: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
    for file in files:
        for result in json.loads(file.read_text())["results"]:
            if "microseconds" in result:
                runs[result["network"], result["batch"]][result["side"]] = result
    return {run: sides for run, sides in runs.items() if {"kstamp", "compile"} <= sides.keys()}


def ratio(sides: Sides, figure: str = "microseconds") -> float:
    return float(sides["compile"][figure] / sides["kstamp"][figure])


def times_table(runs: Runs) -> str:
    shown = [side for side in COLUMNS if any(side in sides for sides in runs.values())]
    lines = [
        [
            escape(network),
            str(batch),
            *(f"{sides[side]['microseconds']:,.0f}" if side in sides else "" for side in shown),
            *(
                f"{value:.2f}"
                for value in (ratio(sides), 1 / ratio(sides, "error"), 1 / ratio(sides, "peak_bytes"))
            ),
        ]
        for (network, batch), sides in runs.items()
    ]
    return table(
        ["network", "batch", *(COLUMNS[side] for side in shown), "speed-up", "error", "memory"], lines
    )


def chart(runs: Runs) -> str:
    """A bar for each run, as long as its speed-up."""
    most = math.ceil(max(map(ratio, runs.values())))
    bottom = TOP + LINE * len(runs)
    left = max(LEFT, *(90 + 7 * len(network) for network, _ in runs))
    room = LEFT + WIDTH - left
    parts = ['<text x="10" y="20">torch.compile\'s time ÷ kstamp\'s</text>']
    for mark in range(most + 1):
        x = left + room * mark / most
        parts.append(grid_line(f"{x:.1f}", bottom, is_parity=mark == 1))
        parts.append(f'<text x="{x:.1f}" y="{bottom + 6}" text-anchor="middle">{mark}</text>')
    for number, ((network, batch), sides) in enumerate(runs.items()):
        y, width, colour = TOP + LINE * number, room * ratio(sides) / most, UNTUNED if batch == 1 else TUNED
        parts.append(f'<text x="10" y="{y + 4}">{escape(network)}, batch {batch}</text>')
        parts.append(
            f'<rect x="{left}" y="{y - 8}" width="{width:.1f}" height="16" fill="{colour}" opacity=".8"/>'
        )
        parts.append(f'<text x="{left + width + 6:.1f}" y="{y + 4}">{ratio(sides):.2f}</text>')
    return svg(parts, bottom)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="what models.py saved")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="write the chart")
    arguments = parser.parse_args(argv)
    try:
        runs = read_runs(arguments.files)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results of models.py: {error}")
    if not runs:
        parser.error("no network has times of both kstamp and compile")
    print(times_table(runs))
    if arguments.chart:
        arguments.chart.write_text(chart(runs), encoding="utf-8")


if __name__ == "__main__":
    main()
