"""Gathers how often one Bazel test ran each line, from gcov and coverage.py, as LCOV.

Bazel's own merger is a Java program that it downloads. This writes the same output file, which
Bazel caches with the test's result.
"""

import json
import os
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

Lines = defaultdict[str, Counter[int]]  # Executions by file and line. A line may have none.
# A line of no file. Its count says whether a tool measured the file, even if nothing in it ran.
MEASURED = 0
_COMPILED = (".c", ".cc", ".cpp", ".cxx")


class NoCoverage(Exception):
    pass


def add_lcov(lines: Lines, text: str) -> None:
    name = ""
    for line in text.splitlines():
        if line.startswith("SF:"):
            name = line[3:]
        elif line.startswith("DA:"):
            number, count = line[3:].split(",")[:2]
            lines[name][int(number)] += int(count)


def format_lcov(lines: Lines) -> str:
    records = []
    for name, counts in sorted(lines.items()):
        records += [f"SF:{name}", *(f"DA:{n},{count}" for n, count in sorted(counts.items()))]
        records += [f"LH:{sum(map(bool, counts.values()))}", f"LF:{len(counts)}", "end_of_record"]
    return "".join(f"{record}\n" for record in records)


def write_coverage(environment: Mapping[str, str]) -> None:
    """Called once a test has ended, with the variables of Bazel's collect_coverage.sh."""
    directory, root = Path(environment["COVERAGE_DIR"]), Path(environment["ROOT"])
    listed = Path(environment["COVERAGE_MANIFEST"]).read_text().splitlines()
    lines: Lines = defaultdict(Counter)
    if (directory / "no-coverage-module").exists():
        raise NoCoverage("its Python has no `coverage` package. Add that to the requirements")
    parts = list(directory.glob("python-*.lcov"))
    notes = [name for name in listed if name.endswith(".gcno")]
    for name in listed:
        if name.endswith((".py", *_COMPILED)):
            lines[name][MEASURED] = len(parts if name.endswith(".py") else notes)
    for part in parts:
        add_lcov(lines, part.read_text())
    if notes:
        gcov = environment.get("JAXCI_TEST_GCOV") or environment.get("COVERAGE_GCOV_PATH", "gcov")
        for name in notes:  # gcov wants the compiler's notes beside the program's counts.
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, directory / name)
        _add_gcov(lines, [gcov, *(str(directory / name) for name in notes)], root, set(listed))
    Path(environment["COVERAGE_OUTPUT_FILE"]).write_text(format_lcov(lines))


def _add_gcov(lines: Lines, command: list[str], root: Path, sources: Iterable[str]) -> None:
    command[1:1] = ["--json-format", "--stdout"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if result.returncode:
        raise NoCoverage(f"{command[0]} failed: {' '.join(result.stderr.split())[-300:]}")
    for document in result.stdout.splitlines():
        for file in json.loads(document)["files"]:
            name = os.path.normpath(file["file"]).removeprefix("/proc/self/cwd/")
            for line in file["lines"] if name in sources else ():
                lines[name][line["line_number"]] += line["count"]
