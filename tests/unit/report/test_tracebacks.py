from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from jaxci.model import Outcome
from jaxci.report import markdown, terminal
from jaxci.report.tracebacks import shared_failures
from support.runs import attempt, run_of


def under_bazel(name, error="OSError: <Device at 0x7f00000000{n:02}> is gone", line=2, before=""):
    """A traceback as absltest gives it, in the sandbox of the target `name`."""
    number = ord(name) - ord("a")
    root = f"/out/sandbox/linux-sandbox/{number}/execroot/w/bazel-out/bin/{name}.runfiles/w"
    error = error.format(n=number)
    detail = (
        f"{before}Traceback (most recent call last):\n"
        f'  File "{root}/{name}.py", line {number}, in test_{name}\n    connect({name})\n'
        f'  File "{root}/lib.py", line {line}, in connect\n    fail()\n{error}'
    )
    return attempt(f"//:{name}::test_{name}", Outcome.FAILED, message=error, detail=detail)


def sizes(*events):
    return [1 + len(failure.others) for failure in shared_failures(run_of(*events))]


def test_sandboxes_addresses_and_the_tests_own_frame_do_not_count():
    assert sizes(under_bazel("a"), under_bazel("b"), under_bazel("c", line=3)) == [2, 1]


@pytest.mark.parametrize(
    "error",
    [
        "ValueError: size {n}",
        "ValueError: checksum 0x7f00000000{n:02}",
        "AssertionError: ValueError not raised",
        "ValueError: a long [...] message",
    ],
)
def test_failures_that_may_differ_stay_apart(error):
    assert sizes(under_bazel("a", error), under_bazel("b", error)) == [1, 1]


def test_output_before_the_traceback_counts():
    assert sizes(under_bazel("a", before="no driver\n"), under_bazel("b")) == [1, 1]


def test_equal_words_without_a_traceback_prove_nothing():
    assert sizes(*(attempt(id, Outcome.FAILED, detail="FAILED") for id in "ab")) == [1, 1]


def test_a_common_failure_does_not_push_a_rare_one_out_of_the_reports():
    common = under_bazel("a").attempt
    fields = {"message": common.message, "detail": common.detail}
    many = [attempt(f"<b>{n}", Outcome.FAILED, **fields) for n in range(1000)]
    run = run_of(*many, attempt("z", Outcome.FAILED, message="the rare one"))
    for report in (terminal.summary(run, Path()), markdown.summary(run)):
        assert report.count("Traceback") == 1
        assert all(text in report for text in ("999 more tests", "899 more are", "the rare one"))
    assert "<b>" not in MarkdownIt().render(markdown.summary(run))
