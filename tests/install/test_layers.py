"""Each folder depends only on those above it in the table of docs/design.md."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("BUILD_DIR", "build")

TABLE = (ROOT / "docs/design.md").read_text().split("## Folders")[1].split("\n#")[0]
ROWS = [re.findall(r"`(\w+)/", line.split("|")[1]) for line in TABLE.splitlines() if line.startswith("| `")]
LEVEL = {folder: level for level, folders in enumerate(ROWS) for folder in folders}


def may_use(user: str, used: str) -> bool:
    return user == used or LEVEL[used] < LEVEL[user]


def symbols(path: Path, option: str) -> list[tuple[str, str]]:
    listing = subprocess.check_output(["nm", "--extern-only", "--demangle", option, path], text=True)
    return re.findall(r"^[0-9a-f ]+ (\w) (.+)$", listing, flags=re.MULTILINE)


def test_the_table_was_understood() -> None:
    assert LEVEL["base"] < LEVEL["jit"] < LEVEL["plan"] < LEVEL["ops"] < LEVEL["tune"] < LEVEL["api"]


def test_no_file_includes_one_of_a_later_folder() -> None:
    found = [
        (folder, used, path)
        for folder in LEVEL
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".cpp", ".hpp", ".h", ".cu", ".cuh"}
        for used in re.findall(r'^#include "(\w+)/', path.read_text(), flags=re.MULTILINE)
        if used in LEVEL or used in {"tests", "bench", "examples"}
    ]
    assert ("ops", "plan") in {(folder, used) for folder, used, _ in found}
    wrong = [
        f"{path}: {used}/" for folder, used, path in found if used not in LEVEL or not may_use(folder, used)
    ]
    assert wrong == []


def test_no_object_needs_a_symbol_of_a_later_folder() -> None:
    """The public headers declare functions of every layer, so includes alone do not show this."""
    objects = {}
    for member in subprocess.check_output(["ar", "t", BUILD / "libkstamp.a"], text=True).splitlines():
        name = Path(member).name
        # An object is named after the path of its source.
        folder = next(word for word in re.split(r"[_.]", name) if word in LEVEL)
        objects[BUILD / "libkstamp.a.p" / name] = folder
    home = {
        name: folder
        for path, folder in objects.items()
        for kind, name in symbols(path, "--defined-only")
        if kind not in "WVu"
    }
    uses = [
        (folder, home[name], f"{path.name}: {name}")
        for path, folder in objects.items()
        for _, name in symbols(path, "--undefined-only")
        if name in home
    ]
    assert ("api", "ops") in {(user, used) for user, used, _ in uses}
    assert [use for user, used, use in uses if not may_use(user, used)] == []
