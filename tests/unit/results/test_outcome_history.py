import pytest
from msgspec.structs import replace

from jaxci import model
from jaxci.errors import UsageError
from jaxci.model import Outcome
from jaxci.results.outcome_history import MAX_NIGHTS, OutcomeHistory, read_outcome_history
from support import FIXTURES
from support.runs import attempt, run_of

ATTEMPTS = {
    ".": [Outcome.PASSED],
    "F": [Outcome.FAILED],
    "C": [Outcome.CRASHED],
    "s": [Outcome.SKIPPED],
    "~": [Outcome.FAILED, Outcome.PASSED],
    "_": [],
}
FORMAT_1 = FIXTURES / "formats/test-history-1.json"


def summary_of(marks, commits=None):
    history = OutcomeHistory()
    for night, mark in enumerate(marks):
        run = run_of(*(attempt("f::t", outcome, seconds=night) for outcome in ATTEMPTS[mark]))
        run.context = replace(run.context, commit=commits and commits[night])
        history.add(str(night), run)
    return history.summary("step", history.tests["f::t"])


@pytest.mark.parametrize(
    ("marks", "since", "last_passed"),
    [
        ("..", None, "1"),
        (".FC", "1", "0"),
        ("F.FsF_", "2", "1"),
        ("_FF", "1", None),
        ("F~", None, "1"),
    ],
)
def test_it_fails_since_the_first_failure_after_its_last_pass(marks, since, last_passed):
    found = summary_of(marks)
    assert (found.marks, found.failing_since, found.last_passed) == (marks, since, last_passed)


@pytest.mark.parametrize(
    ("marks", "commits", "rate"),
    [
        (".~s.~", None, 0.5),
        (".F..", "aaaa", 0.25),
        (".F..", "abcc", 0),  # A commit broke it, and the next one mended it.
        (".F..", None, 0),  # Without a commit, anything may have changed.
        ("..FF", "aaaa", 0),
    ],
)
def test_a_flake_is_a_failure_and_then_a_pass_with_nothing_changed(marks, commits, rate):
    assert summary_of(marks, commits).flake_rate == rate


def test_durations_are_of_the_nights_on_which_it_ran():
    found = summary_of("..F.s_")
    assert (found.seconds, found.median_seconds) == (3, 1.5)


def test_old_nights_and_tests_that_are_long_gone_are_dropped():
    history = OutcomeHistory()
    history.add("first", run_of(attempt("f::gone", Outcome.PASSED)))
    for night in range(MAX_NIGHTS):
        history.add(str(night), run_of(attempt("f::t", Outcome.PASSED)))
    assert {id: each.marks for id, each in history.tests.items()} == {"f::t": "." * MAX_NIGHTS}
    assert history.nights[0].name == "0"


def test_a_renumbered_test_keeps_its_history():
    history = OutcomeHistory()
    for id, outcome in (("f::T::t0", Outcome.PASSED), ("f::T::t7", Outcome.FAILED)):
        planned = model.TestPlanned("f", "single", "", cases=[id], parameters={id: "x=1"})
        history.add(id, run_of(planned, attempt(id, outcome)))
    assert [(each.id, each.marks) for each in history.tests.values()] == [("f::T::t7", ".F")]


def test_format_1_opens():
    history = read_outcome_history(FORMAT_1)
    found = history.summary("suite", history.tests["t_test.py::test_op @(shape=(2))"])
    assert (found.id, found.flaky_nights, found.seconds) == ("t_test.py::test_op[shape1]", 1, 0.25)


@pytest.mark.parametrize("marks", ["F", "F?"])
def test_outcomes_that_do_not_fit_the_nights_are_refused(tmp_path, marks):
    (tmp_path / "h.json").write_text(FORMAT_1.read_text().replace('"F."', f'"{marks}"'))
    with pytest.raises(UsageError, match="is damaged"):
        read_outcome_history(tmp_path / "h.json")
