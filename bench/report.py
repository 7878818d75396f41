#!/usr/bin/env python3
"""Turns the results of `compare.py --json` into Markdown tables and an SVG chart."""

import argparse
import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path

from results import Row

Suites = Mapping[str, Sequence[Row]]
Time = Callable[[Row], float | None]

LEFT, WIDTH, TOP, LINE = 190, 560, 46, 26
TUNED, UNTUNED, ROW = "#0b6bcb", "#d9730d", "#8a94a0"


def read_suites(files: Sequence[Path]) -> Suites:
    suites = {}
    for file in files:
        for suite in json.loads(file.read_text())["files"]:
            rows = [{name: value for name, value in row.items() if name != "ratio"} for row in suite["rows"]]
            suites[Path(suite["file"]).stem] = [Row(**row) for row in rows]
    return suites


def ratios(rows: Sequence[Row], above: Time, below: Time) -> list[float]:
    return [a / b for row in rows if (a := above(row)) and (b := below(row))]


def speedups(rows: Sequence[Row]) -> list[float]:
    return ratios(rows, lambda row: row.peer_us, lambda row: row.ours_us)


def untuned(rows: Sequence[Row]) -> list[float]:
    return ratios(rows, lambda row: row.peer_us, lambda row: row.untuned_us)


def mean(values: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(values):.2f}" if values else ""


def least(values: Sequence[float]) -> str:
    return f"{min(values):.2f}" if values else ""


def table(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heading, ["---"] * len(heading), *lines])


def filled_table(heading: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Without its empty columns, which are those of the untuned times where nothing was tuned."""
    kept = [place for place in range(len(heading)) if any(line[place] for line in lines)]
    return table([heading[place] for place in kept], [[line[place] for place in kept] for line in lines])


def summary_table(suites: Suites) -> str:
    heading = [
        "workload",
        "rows",
        "speed-up",
        "worst row",
        "untuned",
        "worst row",
        "against eager",
        "time ÷ floor",
    ]
    lines = []
    for name, rows in suites.items():
        timed = len(speedups(rows))
        lines.append(
            [
                f"`{name}`",
                str(timed) if timed == len(rows) else f"{timed} of {len(rows)}",
                mean(speedups(rows)),
                least(speedups(rows)),
                mean(untuned(rows)),
                least(untuned(rows)),
                mean(ratios(rows, lambda row: row.eager_us, lambda row: row.ours_us)),
                mean(ratios(rows, lambda row: row.ours_us, lambda row: row.floor_us)),
            ]
        )
    return filled_table(heading, lines)


def row_table(rows: Sequence[Row]) -> str:
    lines = []
    for row in rows:
        times = [row.ours_us, row.untuned_us, row.peer_us, row.eager_us, row.floor_us]
        cells = [f"{time:.1f}" if time else "" for time in times]
        lines.append([row.name, *cells, f"{row.ratio:.2f}" if row.ratio else "failed", row.strategy or ""])
    return filled_table(["row", "kstamp", "untuned", "peer", "eager", "floor", "speed-up", "strategy"], lines)


def grid_line(x: str, bottom: int, is_parity: bool) -> str:
    """The line at a ratio of 1 is darker."""
    return f'<path d="M{x} {TOP - 14}V{bottom - 10}" stroke="{"#222" if is_parity else "#ddd"}"/>'


def svg(parts: Sequence[str], bottom: int) -> str:
    size = f'width="{LEFT + WIDTH + 60}" height="{bottom + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def chart(suites: Suites) -> str:
    """A line for each suite on a logarithmic axis, with a dot for each row and a mark for each mean."""
    every = [ratio for rows in suites.values() for ratio in speedups(rows) + untuned(rows)]
    low, high = math.floor(math.log2(min([*every, 0.5]))), math.ceil(math.log2(max([*every, 2])))
    bottom = TOP + LINE * len(suites)

    def x_of(ratio: float) -> str:
        return f"{LEFT + WIDTH * (math.log2(ratio) - low) / (high - low):.1f}"

    def label(x: object, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'

    parts = [
        label(10, 20, "Peer's time ÷ kstamp's"),
        label(LEFT, 20, "● one row", colour=ROW),
        label(LEFT + 150, 20, "▮ mean", colour=TUNED),
    ]
    if any(map(untuned, suites.values())):
        parts.append(label(LEFT + 280, 20, "▮ untuned mean", colour=UNTUNED))
    for power in range(low, high + 1):
        x = x_of(2.0**power)
        parts.append(grid_line(x, bottom, is_parity=power == 0))
        parts.append(label(x, bottom + 6, f"{2.0**power:g}", "middle"))
    for number, (name, rows) in enumerate(suites.items()):
        y = TOP + LINE * number
        parts += [label(10, y + 4, name), label(LEFT + WIDTH + 14, y + 4, mean(speedups(rows)), colour=TUNED)]
        parts += [
            f'<circle cx="{x_of(r)}" cy="{y}" r="3" fill="{ROW}" opacity=".6"/>' for r in speedups(rows)
        ]
        for values, colour in ((untuned(rows), UNTUNED), (speedups(rows), TUNED)):
            if values:
                x = x_of(statistics.geometric_mean(values))
                parts.append(f'<path d="M{x} {y - 9}v18" stroke="{colour}" stroke-width="3"/>')
    return svg(parts, bottom)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="what compare.py saved")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="write the chart")
    parser.add_argument("--rows", type=Path, metavar="FILE.md", help="write every row's times")
    arguments = parser.parse_args(argv)
    try:
        suites = read_suites(arguments.files)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read the results of compare.py: {error}")
    losses = [row for rows in suites.values() for row in rows if row.ratio is None or row.ratio < 1]
    print(summary_table(suites), row_table(losses) if losses else "No row loses.", sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(chart(suites), encoding="utf-8")
    if arguments.rows:
        sections = [f"## {name}\n\n{row_table(rows)}\n" for name, rows in suites.items()]
        head = (
            "# Every row\n\nMicroseconds a call. [Performance](performance.md) has the method and hardware.\n"
        )
        arguments.rows.write_text("\n".join([head, *sections]), encoding="utf-8")


if __name__ == "__main__":
    main()
