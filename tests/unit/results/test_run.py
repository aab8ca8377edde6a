import pytest

from jaxci import model
from jaxci.model import Attempt, Cause, Interference, Outcome, Problem
from jaxci.results.evidence import Evidence, evidence_of
from jaxci.results.run import TestResult
from jaxci.results.verdict import judge
from support.runs import attempt, run_of

PASSED, FAILED = Attempt(Outcome.PASSED), Attempt(Outcome.FAILED)
PASSED_ALONE, FAILED_ALONE = (
    Attempt(Outcome.PASSED, alone=True),
    Attempt(Outcome.FAILED, alone=True),
)


def planned(*cases, **fields):
    return model.TestPlanned("a", cases=[f"a::{case}" for case in cases], **fields)


def outcomes(run):
    return {result.id: result.outcome for result in run.results()}


def result_of(*attempts):
    return TestResult("t", model.TestPlanned("t"), attempts)


def test_a_planned_case_that_never_reports_fails_the_run():
    run = run_of(planned("y", "x"), attempt("a::y", Outcome.PASSED))
    assert list(outcomes(run).items()) == [("a::x", "not_run"), ("a::y", "passed")]
    assert judge(run) == "failed"


def test_the_verdict_follows_each_event():
    run = run_of(attempt("a::x", Outcome.PASSED))
    assert judge(run) == "passed"
    run.apply(attempt("a::y", Outcome.FAILED))
    assert judge(run) == "failed"


def test_planning_a_file_again_keeps_its_attempts_and_its_failures():
    run = run_of(
        planned("kept", "failed", "dropped"),
        attempt("a::kept", Outcome.PASSED),
        attempt("a::failed", Outcome.FAILED),
        planned("kept"),
    )
    assert outcomes(run) == {"a::kept": "passed", "a::failed": "failed"}


def test_planning_one_phase_keeps_the_cases_of_another():
    run = run_of(planned("x", phase="single"), planned("y", phase="multi"))
    assert outcomes(run) == {"a::x": "not_run", "a::y": "not_run"}


def test_a_resumed_run_keeps_only_the_problems_of_its_tests_and_needs_a_new_end():
    run = run_of(attempt("t", Outcome.PASSED), *(Problem(cause, "") for cause in Cause))
    run.apply(model.RunResumed(3.0))
    assert run.problems == [Problem(Cause.TESTS, "")]
    assert judge(run) == "interrupted"


def test_a_loaded_file_keeps_its_first_digest():
    run = run_of(model.FilesLoaded({"a": "1"}), model.FilesLoaded({"a": "2", "b": "3"}))
    assert run.loaded == {"a": "1", "b": "3"}


def test_notices_and_problems_are_kept_once():
    run = run_of(*[model.Notice("note"), Problem(Cause.TESTS, "bad")] * 2)
    assert (run.notices, run.problems) == (["note"], [Problem(Cause.TESTS, "bad")])


def test_software_and_actions_add_up():
    found = [model.SoftwareFound({"jax": "1"}), model.SoftwareFound({"jaxlib": "2"})]
    run = run_of(*found, model.ActionsCounted(1, 2, 3), model.ActionsCounted(10, 20, 30))
    assert run.context.software == {"jax": "1", "jaxlib": "2"}
    assert run.actions == model.ActionsCounted(11, 22, 33)


def test_a_test_that_did_not_run_is_rerun_by_its_file():
    plan = planned("gone", "x", rerun_parts=("jaxci suite", "tests/a", ""))
    reruns = [result.rerun for result in run_of(plan, attempt("a::x", Outcome.FAILED)).results()]
    assert reruns == ["jaxci suite tests/a", "jaxci suite tests/a::x"]


@pytest.mark.parametrize(
    ("attempts", "only_alone"),
    [
        ([FAILED, PASSED_ALONE], True),
        ([FAILED, FAILED_ALONE, PASSED_ALONE], True),
        ([Attempt(Outcome.FAILED, interference=Interference.PROCESS), PASSED_ALONE], True),
        ([Attempt(Outcome.CRASHED, interference=Interference.KILLED), PASSED_ALONE], False),
        ([PASSED_ALONE], False),
        ([FAILED, PASSED], False),
        ([FAILED, FAILED_ALONE], False),
        ([FAILED_ALONE, PASSED_ALONE], False),
    ],
)
def test_passed_only_alone(attempts, only_alone):
    assert result_of(*attempts).passed_only_alone == only_alone


def test_a_test_that_fails_with_enough_memory_too_is_not_blamed_on_contention():
    assert not result_of(
        Attempt(Outcome.FAILED, interference=Interference.MEMORY), FAILED
    ).contention


def test_evidence_counts_where_the_passes_computed():
    run = run_of(
        planned("lost", collected="digest", deselected=3),
        model.TestPlanned("a"),
        *(attempt(f"a::ext{n}", Outcome.PASSED, backends=("cpu", "ext")) for n in range(2)),
        attempt("a::plain", Outcome.PASSED, backends=()),
        attempt("a::native", Outcome.PASSED),
        attempt("a::failed", Outcome.FAILED, backends=("ext",)),
        attempt("a::cpu", Outcome.SKIPPED, backends=("cpu",), off_device=True),
        model.FilesLoaded({"libext.so": "digest"}),
    )
    assert evidence_of(run) == Evidence(
        planned=7,
        reported=6,
        deselected=3,
        computed_on={"cpu+ext": 2},
        no_computation=1,
        unobserved=1,
        off_device=1,
        loaded_files=1,
    )
