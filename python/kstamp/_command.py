"""The `kstamp` command that the package carries, and the NVRTC wheel that it shares with the library."""

import os
import sys

from kstamp import _core

PROGRAM = os.path.join(os.path.dirname(__file__), "bin", "kstamp")


def wheel_folders() -> list[str]:
    """CUDA 12's wheel is first: it is there only if something asked for it, and older drivers need it."""
    return [
        os.path.join(os.path.abspath(entry), "nvidia", part, "lib")
        for part in ("cuda_nvrtc", "cu13")
        for entry in sys.path
        if isinstance(entry, str) and entry
    ]


def environment() -> dict[str, str]:
    """What makes the command choose among the same NVRTCs as this process, in the same order."""
    folders = [
        os.path.dirname(_core.find_nvrtc()),
        *os.environ.get("KSTAMP_NVRTC_PATH", "").split(":"),
        *wheel_folders(),
    ]
    return {"KSTAMP_NVRTC_PATH": ":".join(dict.fromkeys(filter(os.path.isdir, folders)))}
