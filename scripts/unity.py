"""Writes a C++ file that includes several sources, so that they compile as one.

Usage: unity.py OUTPUT ROOT SOURCE...

Meson's own unity files hold absolute paths, with which ccache cannot serve a second checkout.
"""

import os
import sys
from pathlib import Path


def main() -> None:
    output, root, *sources = sys.argv[1:]
    lines = [f'#include "{os.path.relpath(source, root)}"\n' for source in sources]
    Path(output).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
