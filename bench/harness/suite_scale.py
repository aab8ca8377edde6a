"""The time and peak memory of `jaxci suite` itself, on ever more trivial tests."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from bench.harness.timing import row

TESTS_PER_FILE = 1000
SOURCE = f"""
import pytest
class TestOfSomeOperation:
    @pytest.mark.parametrize("case", range({TESTS_PER_FILE}))
    def test_with_a_usual_name(self, case): pass
"""


def run(directory: Path, count: int, *more_flags: str) -> tuple[float, int]:
    """Seconds, and the peak MiB of the harness process. Every test is on a golden list."""
    (directory / "tests").mkdir()
    with (directory / "golden.txt").open("w") as golden:
        for number in range(count // TESTS_PER_FILE):
            (directory / (name := f"tests/file{number}_test.py")).write_text(SOURCE)
            test = f"{name}::TestOfSomeOperation::test_with_a_usual_name"
            golden.writelines(f"{test}[{case}]\n" for case in range(TESTS_PER_FILE))
    flags = [f"--python={sys.executable}", "--jobs=2", "--expected=golden.txt"]
    environment = {**os.environ, "JAXCI_ACCELERATOR": "simulated"}
    command = [os.path.abspath("tools/jaxci"), "suite", "tests", *flags, *more_flags]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL) as p:
        while p.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{p.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            time.sleep(0.05)
    seconds = time.perf_counter() - started
    if (
        json.loads((directory / "test-artifacts/results.json").read_text())["counts"]["passed"]
        != count
    ):
        raise SystemExit("not every test passed")
    return seconds, peak >> 10


def main() -> None:
    first = 0.0
    for count in (35_000, 350_000):
        with tempfile.TemporaryDirectory() as directory:
            seconds, memory = run(Path(directory), count)
        first = first or seconds
        row(f"{count} tests, {memory} MiB", seconds, first)


if __name__ == "__main__":
    main()
