"""The tests of the Python package run on the GPU, with the `kstamp` that is importable.

With KSTAMP_EMULATED_CORE naming a build's tests/python/emulated_core.so, they take the checkout's Python
sources instead, and kernels run on the emulator, on tensors in the host's memory.
"""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import pytest

if emulated_core := os.environ.get("KSTAMP_EMULATED_CORE"):
    # Emulated kernels call into the extension.
    ctypes.CDLL(os.path.abspath(emulated_core), ctypes.RTLD_GLOBAL)
    spec = importlib.util.spec_from_file_location("kstamp._core", emulated_core)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    sys.path.insert(0, str(Path(__file__).parents[2] / "python"))

# JAX would take three quarters of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KSTAMP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(scope="session")
def runtime():
    kstamp = pytest.importorskip("kstamp")
    try:
        return kstamp.Runtime()
    except kstamp.Error as error:
        if error.kind != "no_device":
            raise
        pytest.skip("there is no GPU")
