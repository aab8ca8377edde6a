"""Line coverage of Python and C++ across Bazel tests: the flags, the merged report, the floor."""

from collections import Counter, defaultdict
from pathlib import Path

from jaxci.bazel.events import Shard
from jaxci.config.load import Config
from jaxci.model import Cause, CoverageMeasured, Event, Problem
from jaxci.results.directory import ResultsDirectory
from jaxci.standalone.line_counts import MEASURED, Lines, add_lcov, format_lcov
from jaxci.toolchain.tools import locked_program

REPORT = "coverage.lcov"
# A script that does nothing. The launcher has written the test's report by the time that it runs.
_NO_MERGER = "@bazel_tools//tools/test:test_wrapper"
_UNMEASURED = (
    "Tests depend on {}, and none measured it. Python has to exit normally, and C++ has to be "
    "compiled by GCC. To leave a package out, give Bazel an --instrumentation_filter."
)


def coverage_flags(config: Config) -> list[str]:
    gcov = locked_program(config, "gcov")
    return [
        "--collect_code_coverage",
        "--instrumentation_filter=^//",
        f"--coverage_output_generator={_NO_MERGER}",
        f"--coverage_report_generator={_NO_MERGER}",
        "--combined_report=none",
        "--noexperimental_split_coverage_postprocessing",
        "--copt=-O0",  # An optimiser merges and drops lines.
        f"--test_env=JAXCI_TEST_GCOV={gcov or ''}",
    ]


class Coverage:
    """The report of each shard's last attempt."""

    def __init__(self) -> None:
        self._parts: dict[Shard, str] = {}

    def add(self, shard: Shard, report: Path | None) -> None:
        self._parts[shard] = report.read_text() if report and report.is_file() else ""

    def report(self, results: ResultsDirectory, floor: float | None) -> list[Event]:
        """Writes the merged report. `floor` is the least percentage of lines that passes."""
        lines: Lines = defaultdict(Counter)
        for part in self._parts.values():
            add_lcov(lines, part)
        unmeasured = [name for name, counts in lines.items() if not counts.pop(MEASURED, 1)]
        lines = defaultdict(Counter, {name: counts for name, counts in lines.items() if counts})
        if unmeasured:  # Leaving them out would raise the percentage.
            return [Problem(Cause.TESTS, _UNMEASURED.format(", ".join(sorted(unmeasured)[:5])))]
        if not lines:
            advice = "Only the libraries that tests depend on count, not their own sources."
            return [Problem(Cause.TESTS, f"No line of Python or C++ was measured. {advice}")]
        results.rewrite(REPORT, format_lcov(lines))
        files = {name: (sum(map(bool, c.values())), len(c)) for name, c in sorted(lines.items())}
        measured = CoverageMeasured(REPORT, files)
        if floor is None or measured.run * 100 >= floor * measured.total:
            return [measured]
        worst = sorted(files, key=lambda name: files[name][0] - files[name][1])[:5]
        missed = [f"{files[n][1] - files[n][0]} in {n}" for n in worst if len(set(files[n])) > 1]
        text = f"Coverage is {measured.percentage()}, below the floor of {floor:g}%."
        return [measured, Problem(Cause.TESTS, f"{text} Lines not run: {', '.join(missed)}.")]
