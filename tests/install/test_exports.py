"""The shared library exports what include/kstamp declares and no more."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = ROOT / os.environ.get("BUILD_DIR", "build")
SHARED = BUILD / "packaging/libkstamp.so"

pytestmark = pytest.mark.skipif(
    not SHARED.exists() and SHARED.with_suffix(".a").exists(), reason="the build is static"
)

# clang-format starts a line with nothing but what is declared at namespace scope.
HEADERS = "\n".join(path.read_text() for path in (ROOT / "include/kstamp").iterdir())
CODE = re.sub(r"//[^\n]*|/\*.*?\*/", "", HEADERS, flags=re.DOTALL)
CLASSES = set(re.findall(r"^(?:class|struct) (\w+)[^;{]*\{", CODE, flags=re.MULTILINE))
DECLARATIONS = re.findall(
    r"^(?!using|typedef|inline)[\w\[][^\n(=]*?(\w+)\((?:[^;{]|\{\})*\);", CODE, flags=re.MULTILINE
)
FUNCTIONS = Counter(DECLARATIONS)


@dataclass(frozen=True)
class Symbol:
    mangled: str
    readable: str
    is_inline: bool

    @property
    def place(self):
        """(None, name) for a free function, (class or namespace, None) for a member, else (None, None)."""
        if self.mangled.startswith("kstamp_"):
            return None, self.mangled
        found = re.match(r"_Z(T[ISV])?NK?6kstamp(\d+)(.*)", self.mangled)
        if not found:
            return None, None
        name, rest = found[3][: int(found[2])], found[3][int(found[2]) :]
        return (None, name) if rest[0] in "BE" and not found[1] else (name, None)


def symbols(path, *options):
    def listing(*more):
        output = subprocess.check_output(
            ["nm", "--extern-only", "--defined-only", "--no-sort", *options, *more, path], text=True
        )
        return re.findall(r"^[0-9a-f]+ ([^A]) ([^@\n]+)", output, flags=re.MULTILINE)

    return {
        Symbol(mangled, readable, kind in "WVu")
        for (kind, mangled), (_, readable) in zip(listing(), listing("--demangle"), strict=True)
    }


@pytest.fixture(scope="module")
def exported():
    return symbols(SHARED, "--dynamic")


def test_the_headers_were_understood():
    assert {"Plan", "Error", "ConvDescriptor"} <= CLASSES
    assert "Access" not in CLASSES
    assert (FUNCTIONS["fold_batch_norm"], FUNCTIONS["select_each"], FUNCTIONS["kstamp_plan_run"]) == (2, 1, 1)


def test_nothing_internal_is_exported(exported):
    internal = [s.readable for s in exported if s.place[0] not in CLASSES and s.place[1] not in FUNCTIONS]
    assert internal == []


def test_each_free_function_is_exported_with_exactly_its_public_overloads(exported):
    assert dict(Counter(symbol.place[1] for symbol in exported if symbol.place[1])) == dict(FUNCTIONS)


def test_every_member_of_a_public_class_is_exported(exported):
    members = {s for s in symbols(BUILD / "libkstamp.a") if s.place[0] in CLASSES and not s.is_inline}
    assert any(symbol.readable.startswith("kstamp::Plan::select(") for symbol in members)
    assert [symbol.readable for symbol in members - exported] == []


def test_error_has_one_type_on_both_sides(exported):
    assert "typeinfo for kstamp::Error" in {symbol.readable for symbol in exported}


def test_cxx_symbols_carry_the_release_and_c_symbols_do_not():
    release = re.search(r'KSTAMP_VERSION "(\d+\.\d+)', HEADERS)[1]
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", SHARED], text=True)
    versions = set(re.findall(r" (_Z|kstamp_)\w+@@(\S+)", listing))
    assert versions == {("_Z", f"KSTAMP_CXX_{release}"), ("kstamp_", "KSTAMP_C")}


def test_the_library_has_a_soname_and_needs_nothing_of_cuda():
    dynamic = subprocess.check_output(["readelf", "--dynamic", SHARED], text=True)
    assert "[libkstamp.so.0]" in dynamic
    assert not re.search(r"cuda|nvrtc|fmt|xxhash", dynamic)
