"""The report of the checks of some wheels, and the result that follows from it."""

from pathlib import Path

from msgspec import Struct

from jaxci.host.stored import read_stored
from jaxci.report.html.document import Page, plain_page
from jaxci.results.envelope import Kind, Result
from jaxci.results.verdict import Verdict
from jaxci.text import plural
from jaxci.wheels.audit import Audit
from jaxci.wheels.installed import InstallCheck

REPORT = "wheels.json"


class WheelReport(Struct):
    audits: list[Audit] = []
    tests: list[InstallCheck] = []
    differences: dict[str, list[str]] = {}  # By wheel, if it was built twice.
    published: list[str] = []
    format: int = 1

    @property
    def passed(self) -> bool:
        faults = [*(a.faults for a in self.audits), *(t.failure for t in self.tests)]
        return not any([*faults, *self.differences.values()])

    def text(self) -> str:
        second = [
            f"FAILED  {name} differs in {', '.join(found)}"
            if found
            else f"passed  {name} is identical"
            for name, found in self.differences.items()
        ]
        sections = {
            "Audit": [line for audit in self.audits for line in audit.lines()],
            "As installed": [line for test in self.tests for line in test.lines()],
            "Built again": second,
            "Output": self.published,
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n".join(blocks)

    def page(self) -> Page:
        wheels = [name for name in self.published if name.endswith(".whl")]
        headline = f"PASSED: {plural(len(wheels), 'wheel')} in the output directory"
        remedy = "" if self.passed else "Fix what the details call FAILED, and build again."
        facts = {f"Python {test.python}": test.devices for test in self.tests}
        return plain_page(headline if self.passed else "FAILED", facts, self.text(), remedy)


def result_of(report: WheelReport, directory: Path | None = None) -> Result[WheelReport]:
    verdict = Verdict.PASSED if report.passed else Verdict.FAILED
    return Result(Kind.WHEELS, verdict, report, directory)


def read_result(directory: Path) -> Result[WheelReport] | None:
    """The result that `jaxci wheel build` left in a directory, or None if there is none."""
    if not (directory / REPORT).exists():
        return None
    return result_of(read_stored(directory / REPORT, WheelReport, "Run the job again."), directory)
