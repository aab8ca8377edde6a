"""Classifies a test as passing, flaky, a regression and so on, by its attempts and golden list."""

from collections import Counter
from enum import StrEnum

from jaxci.model import Expectation, Outcome
from jaxci.results.run import Run, TestResult


class Standing(StrEnum):
    PASSING = "passing"
    NEWLY_PASSING = "newly_passing"
    FLAKY = "flaky"
    SKIPPED = "skipped"
    KNOWN_FAILURE = "known_failure"
    FAILURE = "failure"
    REGRESSION = "regression"
    NOT_RUN = "not_run"

    @property
    def fails(self) -> bool:
        return self in (Standing.FAILURE, Standing.REGRESSION, Standing.NOT_RUN)


def standing(result: TestResult, has_golden_list: bool) -> Standing:
    outcome, expected = result.outcome, result.expected
    if outcome is Outcome.PASSED:
        first = result.attempts[0]
        skipped_first = first.outcome is Outcome.SKIPPED and not first.interference
        if result.flaky or (expected and skipped_first):
            return Standing.FLAKY
        return Standing.NEWLY_PASSING if has_golden_list and not expected else Standing.PASSING
    if not result.attempts or result.last.interference:
        return Standing.NOT_RUN
    if result.must_pass:
        return Standing.REGRESSION
    if outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
        return Standing(outcome.value)
    if expected is Expectation.FLAKY:
        return Standing.FLAKY
    return Standing.KNOWN_FAILURE if has_golden_list else Standing.FAILURE


def by_standing(run: Run, wanted: Standing) -> list[TestResult]:
    return run.derived(_grouped)[wanted]


def _grouped(run: Run) -> dict[Standing, list[TestResult]]:
    groups: dict[Standing, list[TestResult]] = {each: [] for each in Standing}
    for result in run.results():
        groups[standing(result, run.has_golden_list)].append(result)
    return groups


def standings(run: Run) -> Counter[Standing]:
    return Counter({each: len(by_standing(run, each)) for each in Standing})
