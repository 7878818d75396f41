"""Fixtures that tests of several folders use."""

import os
from pathlib import Path

import pytest

BUILD = Path(__file__).parents[1] / os.environ.get("BUILD_DIR", "build")


@pytest.fixture
def emulated_tuner(tmp_path, monkeypatch):
    """A runtime whose sweeps run on the emulator, with the C++ tests' executable as the worker."""
    kstamp = pytest.importorskip("kstamp")
    tests = BUILD / "tests/kstamp_tests"
    if not tests.exists():
        pytest.skip("the C++ tests are not built")
    worker = tmp_path / "worker"
    worker.write_text(f'#!/bin/sh\nexec "{tests}" emulator "$@"\n')
    worker.chmod(0o700)
    monkeypatch.setenv("KSTAMP_COMMAND", str(worker))
    return kstamp.Runtime(target="h100", cache_dir=tmp_path / "cache")
