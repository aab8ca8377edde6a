"""What the checks of some wheels found."""

from msgspec import Struct

from jaxci.report.html.document import Page, plain_page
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
            "As installed": [line for trial in self.tests for line in trial.lines()],
            "Built again": second,
            "Output": self.published,
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n".join(blocks)

    def page(self) -> Page:
        headline = f"PASSED: {plural(len(self.published), 'wheel')} in the output directory"
        remedy = "" if self.passed else "Mend what the details call FAILED, and build again."
        facts = {f"Python {trial.python}": trial.devices for trial in self.tests}
        return plain_page(headline if self.passed else "FAILED", facts, self.text(), remedy)
