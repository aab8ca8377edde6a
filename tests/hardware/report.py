"""The one report of the hardware checks, and the rule for what it may call passed."""

from dataclasses import dataclass, field
from enum import StrEnum

from jaxci.results.exit_codes import Exit
from jaxci.text import code_span, longer_run_of_backticks, printable, shorten

_MAX_QUOTE = 12_000  # Characters of each command's output.


class Status(StrEnum):
    PASSED = "passed on the GPU"
    REHEARSED = "rehearsed"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED OUT"
    NEEDS_GPU = "not run: needs a GPU"
    NOT_RUN = "not run"


@dataclass
class Check:
    status: Status = Status.NOT_RUN
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # Tracebacks, commands and logs.


@dataclass
class Report:
    gpu: str = ""  # The name of the real GPU, if there is one.
    facts: dict[str, str] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    obstacle: Check | None = None  # Why the checks could not run.

    def success(self):
        return Status.PASSED if self.gpu else Status.REHEARSED

    def verdict(self):
        """The headline and the exit code."""
        if self.obstacle:
            return "COULD NOT RUN", Exit.MACHINE
        place = f"on {self.gpu}" if self.gpu else "in a rehearsal, with no GPU"
        statuses = {check.status for check in self.checks.values()}
        if statuses & {Status.FAILED, Status.TIMED_OUT}:
            return f"FAILED {place}", Exit.TESTS_FAILED
        if statuses - (set() if self.gpu else {Status.NEEDS_GPU}) != {self.success()}:
            return f"INCOMPLETE {place}", Exit.NOTHING_RAN
        headline = f"PASSED {place}" if self.gpu else "REHEARSED on a simulated device, with no GPU"
        return headline, Exit.SUCCESS

    def markdown(self):
        blocks = [f"# Hardware checks: {code_span(self.verdict()[0])}"]
        blocks.append("\n".join(f"- {name}: {code_span(v)}" for name, v in self.facts.items()))
        if self.checks:
            rows = [f"| {name} | {c.status} | {c.seconds:.0f} |" for name, c in self.checks.items()]
            blocks.append("\n".join(["| Check | Result | Seconds |", "|---|---|---|", *rows]))
        obstacle = {"Why they could not run": self.obstacle} if self.obstacle else {}
        for name, check in (obstacle | self.checks).items():
            if check.notes or check.details:
                blocks += [f"## {name}", "\n".join(f"- {code_span(n)}" for n in check.notes)]
                blocks += map(_quoted, check.details)
        return "\n\n".join(filter(None, blocks)) + "\n"


def _quoted(text):
    text = printable(shorten(text.strip(), _MAX_QUOTE))
    fence = "``" + longer_run_of_backticks(text)
    return f"{fence}text\n{text}\n{fence}"
