"""Runs the tests of a finished build, and ends with one line that counts the test cases of all runners."""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

NO_GPU_EXIT = 77


@dataclass
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"

    def given_exit(self, succeeded: bool) -> "Tally":
        """A runner that crashed or timed out has failed, whatever it counted."""
        return self if succeeded or self.failed else self + Tally(failed=1)


def doctest_tally(output: str) -> Tally | None:
    """Leaves out doctest's own `skipped`, which counts every case of the other files."""
    summaries = re.findall(r"\[doctest\] test cases: *\d+ \| *(\d+) passed \| *(\d+) failed", output)
    return Tally(int(summaries[-1][0]), int(summaries[-1][1])) if summaries else None


def meson_tallies(log: str) -> tuple[Tally, Tally]:
    """The doctest cases in Meson's log, and its other tests, each of which counts as one."""
    cases, others = Tally(), Tally()
    for line in log.splitlines():
        test = json.loads(line)
        succeeded = test["result"] in ("OK", "EXPECTEDFAIL")
        if counted := doctest_tally(test.get("stdout") or ""):
            cases += counted.given_exit(succeeded)
        elif test["result"] == "SKIP":
            others += Tally(skipped=1)
        else:
            others += Tally(passed=1) if succeeded else Tally(failed=1)
    return cases, others


def junit_tally(report: str) -> Tally:
    tally = Tally()
    for case in ElementTree.fromstring(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally.failed += 1
        elif "skipped" in outcomes:
            tally.skipped += 1
        else:
            tally.passed += 1
    return tally


def run_gpu_suite(tests: Path) -> Tally:
    """One process, after the others, so that the cases do not compete for the GPU's memory."""
    finished = subprocess.run([tests, "--test-suite=gpu"], stdout=subprocess.PIPE, text=True, check=False)
    print(finished.stdout, end="", flush=True)
    return (doctest_tally(finished.stdout) or Tally()).given_exit(finished.returncode in (0, NO_GPU_EXIT))


def run_cpp_tests(build: Path, meson: str) -> Tally:
    log = build / "meson-logs" / "testlog.json"
    log.unlink(missing_ok=True)
    status = subprocess.call([meson, "test", "-C", build, "--no-rebuild", "--print-errorlogs"])
    cases, others = meson_tallies(log.read_text(errors="replace") if log.exists() else "")

    tests = build / "tests" / "kstamp_tests"
    cases += run_gpu_suite(tests)
    registered = re.findall(
        r"filters: (\d+)", subprocess.check_output([tests, "--count", "--no-skip"], text=True)
    )
    cases.skipped = max(0, int(registered[0]) - cases.passed - cases.failed)
    return (cases + others).given_exit(status == 0)


def run_python_tests(build: Path, pytest: str) -> Tally:
    report = build / "meson-logs" / "pytest.xml"
    report.unlink(missing_ok=True)
    status = subprocess.call([pytest, "-qq", f"--junit-xml={report}"])
    return (junit_tally(report.read_text()) if report.exists() else Tally()).given_exit(status == 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--meson", default="meson")
    parser.add_argument("--pytest", default="pytest")
    arguments = parser.parse_args()
    tally = run_cpp_tests(arguments.build, arguments.meson) + run_python_tests(
        arguments.build, arguments.pytest
    )
    print(tally)
    return 1 if tally.failed else 0


if __name__ == "__main__":
    sys.exit(main())
