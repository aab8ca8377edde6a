import pytest

from jaxci import model
from jaxci.model import Cause, Interference, Outcome, Problem
from jaxci.results.verdict import judge
from support.runs import attempt, run_of

PASS = attempt("good", Outcome.PASSED)


@pytest.mark.parametrize("outcome", Outcome)
def test_only_passes_and_skips_leave_a_run_green(outcome):
    green = judge(run_of(PASS, attempt("other", outcome))) == "passed"
    assert green == (outcome in ("passed", "skipped"))


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([], "nothing_ran"),
        ([attempt("t", Outcome.SKIPPED)], "nothing_ran"),
        ([PASS, model.TestPlanned("lost")], "failed"),
        ([attempt("t", Outcome.FAILED), attempt("u", Outcome.BUILD_FAILED)], "build_failed"),
        ([attempt("t", Outcome.FAILED), Problem(Cause.MACHINE, "lost")], "machine_error"),
        ([PASS, Problem(Cause.TESTS, "Bazel says so")], "failed"),
    ],
)
def test_verdicts(events, verdict):
    assert judge(run_of(*events)) == verdict


def test_a_run_without_an_end_is_not_green():
    assert judge(run_of(PASS, finished=False)) == "interrupted"


@pytest.mark.parametrize(
    ("excuse", "flaky", "contention"),
    [(None, True, False), (Interference.WAITED, False, False), (Interference.MEMORY, False, True)],
)
def test_what_a_pass_after_a_failure_is_called(excuse, flaky, contention):
    (result,) = run_of(attempt("good", Outcome.FAILED, interference=excuse), PASS).results()
    assert (result.outcome, result.flaky, result.contention) == ("passed", flaky, contention)


def test_an_excused_failure_without_a_rerun_is_not_run():
    (result,) = run_of(attempt("t", Outcome.FAILED, interference=Interference.DEVICE)).results()
    assert result.outcome == "not_run"
