import pytest

from jaxci import model
from jaxci.model import Attempt, Expectation, Interference, Outcome
from jaxci.results.run import TestResult
from jaxci.results.standing import standing

# The outcomes of the attempts; then the standing with no list, off it, on it, and as known-flaky.
RULE = """
passed          passing  newly_passing  passing     passing
skipped         skipped  skipped        regression  skipped
failed          failure  known_failure  regression  flaky
errored         failure  known_failure  regression  flaky
crashed         failure  known_failure  regression  flaky
timed_out       failure  known_failure  regression  flaky
not_run         not_run  not_run        regression  not_run
failed,passed   flaky    flaky          flaky       flaky
failed,crashed  failure  known_failure  regression  flaky
failed,skipped  skipped  skipped        regression  skipped
skipped,passed  passing  newly_passing  flaky       flaky
"""
COLUMNS = [(False, None), (True, None), (True, Expectation.PASS), (True, Expectation.FLAKY)]


@pytest.mark.parametrize("row", RULE.strip().splitlines(), ids=lambda row: row.split()[0])
def test_the_golden_rule(row):
    outcomes, *standings = row.split()
    attempts = tuple(Attempt(Outcome(name)) for name in outcomes.split(","))
    results = [
        (TestResult("t", model.TestPlanned("t"), attempts, e), golden) for golden, e in COLUMNS
    ]
    assert [standing(*pair) for pair in results] == standings


@pytest.mark.parametrize(("golden", "expected"), COLUMNS)
def test_a_test_that_never_started_always_fails_the_run(golden, expected):
    assert standing(TestResult("t", model.TestPlanned("t"), (), expected), golden) == "not_run"


def standing_of(expected, *attempts):
    return standing(TestResult("t", model.TestPlanned("t"), attempts, expected), True)


@pytest.mark.parametrize("expected", [None, *Expectation])
def test_a_test_whose_last_attempt_was_interfered_with_is_not_run(expected):
    killed = Attempt(Outcome.CRASHED, interference=Interference.KILLED)
    assert standing_of(expected, killed) == "not_run"


def test_a_skip_that_was_interfered_with_does_not_make_a_test_flaky():
    skip = Attempt(Outcome.SKIPPED, interference=Interference.PROCESS)
    assert standing_of(Expectation.PASS, skip, Attempt(Outcome.PASSED)) == "passing"


@pytest.mark.parametrize(
    ("attempt", "listed", "listed_anywhere"),
    [
        (Attempt(Outcome.PASSED), "passing", "passing"),
        (Attempt(Outcome.SKIPPED, off_device=True), "regression", "skipped"),
        (Attempt(Outcome.SKIPPED), "regression", "regression"),
        (Attempt(Outcome.FAILED), "regression", "regression"),
    ],
)
def test_anywhere_excuses_only_a_pass_on_another_backend(attempt, listed, listed_anywhere):
    assert standing_of(Expectation.PASS, attempt) == listed
    assert standing_of(Expectation.PASS_ANYWHERE, attempt) == listed_anywhere
