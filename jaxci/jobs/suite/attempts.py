"""What one execution of a suite's test means, and whether it needs another. Pure."""

import re
from collections.abc import Collection
from enum import Enum, auto

from jaxci.devices.testlog import read_lease_log
from jaxci.model import Expectation, Interference, Outcome
from jaxci.results.run import Result
from jaxci.results.triage import OUTPUT_HEADING
from jaxci.suite.messages import Report
from jaxci.suite.seat import Circumstances
from jaxci.text import shorten

_EXCERPT_LINES = 25
_STACK_LINES = 5


class Step(Enum):
    RUN = auto()
    ALONE = auto()
    WHOLE_DEVICE = auto()


def next_step(result: Result) -> Step | None:
    """It depends on the attempts alone, so a resumed run does what the first would have."""
    if not result.attempts:
        return Step.RUN
    last = result.last
    if last.interference:
        return Step.WHOLE_DEVICE if last.interference is Interference.MEMORY else Step.ALONE
    regressed = result.expected is Expectation.PASS and last.outcome is not Outcome.PASSED
    # Alone, a test does not set up the fixtures of others, so a pass there would prove nothing.
    repeatable = last.outcome is not Outcome.NOT_RUN and not last.shared_teardown
    return Step.ALONE if regressed and repeatable and not last.alone else None


def interference(
    report: Report, at: Circumstances, shared: bool, cache_matters: bool, broken: Collection[str]
) -> Interference | None:
    if not report.outcome.is_failure:
        return None
    if any(device in broken for device in at.devices):
        return Interference.DEVICE
    # Not the traceback, which quotes the source of tests that expect such errors.
    if shared and read_lease_log(report.message, report.output).out_of_memory:
        return Interference.MEMORY
    poisoned = not at.healthy and not at.fresh
    return Interference.PROCESS if poisoned or cache_matters else None


def is_about_caching(id: str, report: Report) -> bool:
    """Such a test may fail only because a cache is in use. Paths in ~/.cache do not count."""
    return bool(re.search(r"(?<![/.])cache", f"{id} {report.message}", re.IGNORECASE))


def log_text(id: str, report: Report) -> str:
    head = f"{id}\n{report.outcome.words}: {report.message}\n\n{report.detail}\n"
    return head + OUTPUT_HEADING + _own_output(report.output)


def excerpt(report: Report) -> str:
    """The end of a traceback. For a crash or a hang, the last output and the top of the stack."""
    if report.detail:
        return shorten("\n".join(report.detail.splitlines()[-_EXCERPT_LINES:]), 2000)
    lines = [line for line in _own_output(report.output).splitlines() if line.strip()]
    starts = [n for n, line in enumerate(lines) if line.startswith("Current thread")]
    end = starts[0] + _STACK_LINES if starts else len(lines)
    return shorten("\n".join(lines[:end][-_EXCERPT_LINES:]), 2000)


def _own_output(output: str) -> str:
    lines = output.splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("jaxci: lease "))
