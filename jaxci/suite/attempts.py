"""What one execution of a suite's test means, and whether it needs another. Pure."""

import re
from collections.abc import Collection
from enum import Enum, auto

from jaxci.devices.testlog import read_lease_log
from jaxci.model import Interference, Outcome
from jaxci.results.run import TestResult
from jaxci.results.triage import OUTPUT_HEADING
from jaxci.standalone.ranks.output import by_rank
from jaxci.suite.messages import AttemptReport
from jaxci.suite.slot import AttemptContext
from jaxci.text import shorten

_EXCERPT_LINES = 25
_STACK_LINES = 5
_STACK_DUMP = re.compile(r'Thread 0x|  File ".*", line \d+ in ')  # As faulthandler writes it.


class NextStep(Enum):
    RUN = auto()
    ALONE = auto()
    CONFIRM = auto()  # A regression runs again, alone unless its cause is confirmed.
    WHOLE_DEVICE = auto()


def next_step(result: TestResult, min_attempts: int = 1) -> NextStep | None:
    """It depends on the attempts alone, so a resumed run does what the first would have."""
    if not result.attempts:
        return NextStep.RUN
    last = result.last
    if last.interference:
        return NextStep.WHOLE_DEVICE if last.interference is Interference.MEMORY else NextStep.ALONE
    regressed = result.must_pass and last.outcome is not Outcome.PASSED
    # Alone, a test does not set up the fixtures of others, so a pass there would prove nothing.
    repeatable = last.outcome is not Outcome.NOT_RUN and not last.shared_teardown
    counted = sum(not attempt.interference for attempt in result.attempts)
    if repeatable and counted < min_attempts:
        return NextStep.ALONE
    is_confirmed = last.alone or last.confirming
    return NextStep.CONFIRM if repeatable and regressed and not is_confirmed else None


def interference(
    report: AttemptReport,
    at: AttemptContext,
    shared: bool,
    cache_matters: bool,
    broken: Collection[str],
) -> Interference | None:
    if at.excuse or not report.outcome.is_failure:
        return at.excuse
    if any(device in broken for device in at.devices):
        return Interference.DEVICE
    # Not the traceback, which quotes the source of tests that expect such errors.
    if shared and read_lease_log(report.message, report.output).out_of_memory:
        return Interference.MEMORY
    poisoned = not at.healthy and not at.fresh
    return Interference.PROCESS if poisoned or cache_matters else None


def off_device(report: AttemptReport, at: AttemptContext, backend: str, device_count: int) -> str:
    """Why a pass says nothing about the backend or the devices under test, if it does not."""
    if report.outcome is not Outcome.PASSED or not report.backends:
        return ""
    if backend != "cpu" and backend not in report.backends:
        return (
            f"it computed only on {' and '.join(report.backends)}, and not on {backend}. "
            "Find what moves it there, or set JAXCI_ALLOW=cpu-only"
        )
    if at.device_count and at.device_count < device_count:
        return f"it needs {device_count} devices, and {backend} showed {at.device_count}"
    return ""


def is_about_caching(id: str, report: AttemptReport) -> bool:
    """Such a test may fail only because a cache is in use. Paths in ~/.cache do not count."""
    return bool(re.search(r"(?<![/.])cache", f"{id} {report.message}", re.IGNORECASE))


def log_text(id: str, report: AttemptReport) -> str:
    head = f"{id}\n{report.outcome.words}: {report.message}\n\n{report.detail}\n"
    return head + OUTPUT_HEADING + _own_output(report.output)


def excerpt(report: AttemptReport) -> str:
    """The end of a traceback. For a crash or a hang, the last output and the top of the stack."""
    if report.detail:
        # Line by line, so that tests with the same traceback lose the same parts of it.
        ending = report.detail.splitlines()[-_EXCERPT_LINES:]
        return shorten("\n".join(shorten(line, 300) for line in ending), 4000)
    lines = [line for line in _own_output(report.output).splitlines() if line.strip()]
    current = [n for n, line in enumerate(lines) if line.startswith("Current thread")]
    # After a crash on one of XLA's threads none is current. Python lists the main thread last.
    threads = [n for n, line in enumerate(lines) if line.startswith("Thread 0x")]
    start = next(iter(current + threads[-1:]), len(lines))
    output = [line for line in lines[:start] if not _STACK_DUMP.match(line)]
    kept = [*output, *lines[start : start + _STACK_LINES]]
    return shorten("\n".join(kept[-_EXCERPT_LINES:]), 2000)


def _own_output(output: str) -> str:
    lines = by_rank(output).splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("jaxci: lease "))
