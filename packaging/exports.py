"""Writes the linker's version script, which exports what the public headers declare and nothing else.

Usage: exports.py HEADER_FOLDER MAJOR.MINOR VERSION_SCRIPT DEPFILE
"""

import re
import sys
from pathlib import Path

# In formatted code, only a declaration at namespace scope starts in the first column.
CLASS = re.compile(r"^(?:class|struct) (\w+)[^;{]*\{", re.MULTILINE)
FUNCTION = re.compile(r"^(?!using|typedef|inline)[\w\[][^\n(=]*?(\w+)\((?:[^;{]|\{\})*\);", re.MULTILINE)
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def patterns(code: str) -> list[str]:
    """Patterns of mangled names, since a demangled name may begin with its return type."""
    found = []
    for name in CLASS.findall(code):
        scope = f"6kstamp{len(name)}{name}"
        # Members, const members, and the type's information and virtual table.
        found += [f"_ZN{scope}*", f"_ZNK{scope}*", f"_ZT[ISV]N{scope}E"]
    # B or E ends a function's name, which tells it from a namespace of the same name.
    found += [f"_ZN6kstamp{len(name)}{name}[BE]*" for name in FUNCTION.findall(code)]
    return sorted(set(found))


def version_script(code: str, release: str) -> str:
    """C++ structs grow from release to release, so the C++ symbols carry the release as their version.

    The loader then refuses a program that was built for another release, which would read them wrongly.
    """
    cxx = "".join(f"    {pattern};\n" for pattern in patterns(COMMENT.sub("", code)))
    return (
        "KSTAMP_C {\n  global:\n    kstamp_*;\n};\n"
        f"KSTAMP_CXX_{release} {{\n  global:\n{cxx}  local:\n    *;\n}};\n"
    )


def main(folder: str, release: str, output: str, depfile: str) -> None:
    headers = sorted(Path(folder).glob("*.hpp"))
    Path(output).write_text(version_script("\n".join(path.read_text() for path in headers), release))
    # The folder itself changes when a header is added.
    inputs = " ".join(str(path).replace(" ", "\\ ") for path in [folder, *headers])
    Path(depfile).write_text(f"{output}: {inputs}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
