"""Reading and rewriting the model's constants."""

import re
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "ops/conv/wgmma_constants.hpp"
MEMBER = re.compile(r"^(  double (\w+) = )([^;]+);", re.MULTILINE)


def read_table(header: Path = HEADER) -> dict[str, float]:
    return {name: float(value) for _, name, value in MEMBER.findall(header.read_text())}


def write_table(values: np.ndarray, header: Path = HEADER) -> None:
    table = dict(zip(read_table(header), values, strict=True))
    header.write_text(MEMBER.sub(lambda m: f"{m[1]}{table[m[2]]:g};", header.read_text()))


def read_prior() -> np.ndarray:
    """In the table's order. A constant that prior.txt lacks has the table's value."""
    lines = Path(__file__).with_name("prior.txt").read_text().splitlines()
    prior = dict(line.split() for line in lines if line and not line.startswith("#"))
    return np.array([float(prior.get(name, value)) for name, value in read_table().items()])
