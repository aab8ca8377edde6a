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
        ([PASS, Problem(Cause.BUILD, "no such target")], "build_failed"),
        ([PASS, Problem(Cause.REMOTE, "no answer")], "remote_error"),
        ([PASS, Problem(Cause.USAGE, "no such flag")], "usage_error"),
    ],
)
def test_verdicts(events, verdict):
    assert judge(run_of(*events)) == verdict


def test_a_run_without_an_end_is_not_green():
    assert judge(run_of(PASS, finished=False)) == "interrupted"


def test_a_run_that_was_interrupted_is_not_green():
    end = model.RunFinished(2.0, interrupted=True)
    assert judge(run_of(PASS, end, finished=False)) == "interrupted"


def test_the_gravest_problem_decides():
    causes = [Cause.USAGE, Cause.MACHINE, Cause.REMOTE, Cause.BUILD, Cause.TESTS]
    verdicts = [judge(run_of(*(Problem(c, "") for c in causes[n:]))) for n in range(len(causes))]
    assert verdicts == ["usage_error", "machine_error", "remote_error", "build_failed", "failed"]


def suite(golden=None, shard=None):
    return model.SuiteFound("/root", "fingerprint", golden, None, shard)


def collected(file, cases=(), **counts):
    return model.TestPlanned(file, cases=list(cases), collected="digest", **counts)


@pytest.mark.parametrize(
    ("golden", "listed", "verdict"),
    [(None, [], "failed"), ("golden.txt", [], "passed"), ("golden.txt", ["a::t"], "failed")],
)
def test_only_a_golden_list_that_lacks_it_excuses_a_failure(golden, listed, verdict):
    expected = model.Expected("a", model.Expectation.PASS, listed)
    assert judge(run_of(suite(golden), expected, PASS, attempt("a::t", Outcome.FAILED))) == verdict


OWN_SKIP = [collected("a", ["a::t"]), attempt("a::t", Outcome.SKIPPED)]
SKIPPED_FILE = [collected("b", ["b"]), attempt("b", Outcome.SKIPPED)]
ELSEWHERE = collected("c", in_other_shards=1)
LISTED_ELSEWHERE = collected("c", in_other_shards=1, listed_in_other_shards=1)


@pytest.mark.parametrize(
    ("shard", "events", "verdict"),
    [
        ((1, 2), [ELSEWHERE], "passed"),
        ((2, 2), [*SKIPPED_FILE, ELSEWHERE], "passed"),
        ((1, 2), [*OWN_SKIP, LISTED_ELSEWHERE], "passed"),
        ((1, 2), [], "nothing_ran"),
        ((1, 2), SKIPPED_FILE, "nothing_ran"),
        ((1, 2), [*OWN_SKIP, *SKIPPED_FILE, ELSEWHERE], "nothing_ran"),
        ((1, 1), [LISTED_ELSEWHERE], "nothing_ran"),
        (None, [LISTED_ELSEWHERE], "nothing_ran"),
        ((1, 2), [attempt("a::t", Outcome.FAILED), LISTED_ELSEWHERE], "failed"),
    ],
)
def test_a_shard_needs_no_pass_only_if_another_shard_does(shard, events, verdict):
    assert judge(run_of(suite(shard=shard), *events)) == verdict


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
