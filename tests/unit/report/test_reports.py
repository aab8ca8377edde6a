import json
from pathlib import Path

import click
import junitparser
from markdown_it import MarkdownIt

from jaxci import model
from jaxci.model import Cause, Outcome, Problem
from jaxci.report import junit, markdown, terminal
from jaxci.report.files import results_json
from support.runs import attempt, run_of

HOSTILE = "<img src=x> ``` `` [a](b) **c** ]]> \x00\x1b]0;x\x07\n# d\n```\n<b>"


def test_every_report_names_simulated_devices_in_its_first_line():
    run = run_of(attempt("t", Outcome.PASSED))
    files = [
        b"".join(results_json(run)).decode(),
        b"".join(junit.document(run)).decode(),
        markdown.summary(run),
    ]
    for report in (*files, terminal.summary(run, Path())):
        assert "PASSED on 1 x simulated device" in report.splitlines()[0]


def test_a_junit_reader_sees_each_test_once_and_only_passes_as_passes():
    run = run_of(*(attempt(f"//:t::{outcome}", outcome) for outcome in Outcome))
    (suite,) = junitparser.JUnitXml.fromstring(b"".join(junit.document(run)))
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (8, 1, 5, 1)
    assert [case.name for case in suite if case.is_passed] == ["passed"]


def test_a_problem_shows_in_junit_although_every_test_passed():
    run = run_of(attempt("t", Outcome.PASSED), Problem(Cause.MACHINE, "GPU lost"))
    assert junitparser.JUnitXml.fromstring(b"".join(junit.document(run))).errors == 1


def hostile_run():
    failure = attempt(HOSTILE, Outcome.FAILED, message=HOSTILE, detail=HOSTILE, log=HOSTILE)
    return run_of(model.TestPlanned(HOSTILE, rerun=HOSTILE), failure, model.Notice(HOSTILE))


def test_text_stays_text_in_markdown():
    html = MarkdownIt().render(markdown.summary(hostile_run()))
    assert "&lt;img src=x&gt;" in html
    assert not any(tag in html for tag in ("<img", "<a ", "<b>", "<strong>c", "<h1>d"))


def test_text_stays_text_in_xml_json_and_the_terminal():
    run = hostile_run()
    ((case,),) = junitparser.JUnitXml.fromstring(b"".join(junit.document(run)))
    assert case.result[0].text.startswith("<img src=x>")
    assert json.loads(b"".join(results_json(run)))["tests"][0]["id"] == HOSTILE
    assert "\x1b" not in click.unstyle(terminal.summary(run, Path()))


def test_a_wall_of_failures_still_fits_a_step_summary():
    text = "é" * 8000
    run = run_of(*(attempt(f"{n}{text}", Outcome.FAILED, detail=text) for n in range(300)))
    assert len(markdown.summary(run).encode()) < 1 << 20


def test_junit_is_red_whenever_the_run_is():
    lost = model.Expected("t", model.Expectation.PASS, ["t::a"]), attempt("t::a", Outcome.SKIPPED)
    for run in (run_of(*lost, attempt("t::b", Outcome.PASSED)), run_of(), run_of(finished=False)):
        totals = junitparser.JUnitXml.fromstring(b"".join(junit.document(run)))
        assert totals.failures + totals.errors == 1
