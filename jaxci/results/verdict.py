"""The one answer to "is it green?", from which every report and the exit code follow."""

from enum import StrEnum

from jaxci.model import Cause, Outcome
from jaxci.results.run import Run
from jaxci.results.standing import Standing, by_standing


class Verdict(StrEnum):
    INTERRUPTED = "interrupted"
    USAGE = "usage_error"
    MACHINE = "machine_error"
    REMOTE = "remote_error"
    BUILD_FAILED = "build_failed"
    FAILED = "failed"
    NOTHING_RAN = "nothing_ran"
    PASSED = "passed"


def judge(run: Run) -> Verdict:
    """The first that applies. What makes a result untrustworthy outranks the result."""
    outcomes, causes = set(run.counts()), {problem.cause for problem in run.problems}
    failed = any(by_standing(run, each) for each in Standing if each.fails)
    ran = any(outcome.is_failure or outcome is Outcome.PASSED for outcome in outcomes)
    conditions = {
        Verdict.INTERRUPTED: run.end is None or run.end.interrupted,
        Verdict.USAGE: Cause.USAGE in causes,
        Verdict.MACHINE: Cause.MACHINE in causes,
        Verdict.REMOTE: Cause.REMOTE in causes,
        Verdict.BUILD_FAILED: Cause.BUILD in causes or Outcome.BUILD_FAILED in outcomes,
        Verdict.FAILED: Cause.TESTS in causes or failed,
        Verdict.NOTHING_RAN: not ran,
    }
    return next((verdict for verdict, holds in conditions.items() if holds), Verdict.PASSED)
