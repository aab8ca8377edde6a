"""Decides whether a run is green. Every report and the exit code follow from this verdict."""

from enum import StrEnum

from jaxci.model import Cause, Outcome
from jaxci.results.run import Run
from jaxci.results.standing import Standing, by_standing


class Verdict(StrEnum):
    BUG = "bug"  # Only of a night, one of whose steps met a bug in jaxci.
    INTERRUPTED = "interrupted"
    USAGE = "usage_error"
    MACHINE = "machine_error"
    REMOTE = "remote_error"
    BUILD_FAILED = "build_failed"
    FAILED = "failed"
    NOTHING_RAN = "nothing_ran"
    PASSED = "passed"


def judge(run: Run) -> Verdict:
    """The first verdict that applies. An interruption or a broken setup outranks test failures."""
    outcomes, causes = set(run.counts()), {problem.cause for problem in run.problems}
    failed = any(by_standing(run, each) for each in Standing if each.fails)
    conditions = {
        Verdict.INTERRUPTED: run.end is None or run.end.interrupted,
        Verdict.USAGE: Cause.USAGE in causes,
        Verdict.MACHINE: Cause.MACHINE in causes,
        Verdict.REMOTE: Cause.REMOTE in causes,
        Verdict.BUILD_FAILED: Cause.BUILD in causes or Outcome.BUILD_FAILED in outcomes,
        Verdict.FAILED: Cause.TESTS in causes or failed,
        Verdict.NOTHING_RAN: Outcome.PASSED not in outcomes and not defers_to_other_shards(run),
    }
    return next((verdict for verdict, holds in conditions.items() if holds), Verdict.PASSED)


def defers_to_other_shards(run: Run) -> bool:
    """Whether this shard may be green without a passing test.

    It may if another shard has a test that must pass, or if the others have all the tests.
    In both cases another shard is red if no test passes anywhere.
    """
    if not run.suite or run.suite.shard in (None, (1, 1)):
        return False
    files = run.collected.values()
    if any(file.listed_in_other_shards for file in files):
        return True
    # Every shard reports a file that is skipped as a whole.
    has_tests = any(result.id != result.planned.test for result in run.results())
    return not has_tests and any(file.in_other_shards for file in files)
