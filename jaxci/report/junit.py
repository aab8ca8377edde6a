"""`junit.xml`: one testcase for each test, in one testsuite for each target."""

from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jaxci.model import Attempt, Outcome
from jaxci.report import wording
from jaxci.results.run import Result, Run
from jaxci.text import printable

# What did not run is an error, so that a reader of this file alone cannot call the run green.
_MARKS = {Outcome.PASSED: None, Outcome.SKIPPED: "skipped", Outcome.FAILED: "failure"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def document(run: Run) -> bytes:
    root = Element("testsuites", name=printable(wording.headline(run)))
    results = sorted(run.results(), key=lambda result: result.planned.test)
    for target, group in groupby(results, key=lambda result: result.planned.test):
        suite = SubElement(root, "testsuite", name=printable(target))
        suite.extend([_case(result) for result in group])
    if run.problems:
        suite = SubElement(root, "testsuite", name="jaxci")
        case = SubElement(suite, "testcase", classname="jaxci", name="run", time="0")
        text = printable("\n".join(problem.text for problem in run.problems))
        SubElement(case, "error", message=text.partition("\n")[0]).text = text
    for element in (*root, root):
        _add_totals(element)
    indent(root)
    # No newline after the declaration: the first line names the devices.
    return b'<?xml version="1.0" encoding="UTF-8"?>' + tostring(root, "unicode").encode() + b"\n"


def _case(result: Result) -> Element:
    target, last = result.planned.test, result.last
    name = result.id.removeprefix(f"{target}::")
    case = Element("testcase", classname=printable(target), name=printable(name))
    case.set("time", f"{last.seconds:.3f}")
    if mark := _MARKS.get(result.outcome, "error"):
        _add_mark(case, mark, result.outcome, last)
    if result.flaky:  # Maven Surefire's element, which most viewers know.
        for attempt in result.attempts:
            if attempt.outcome.is_failure:
                _add_mark(case, "flakyFailure", attempt.outcome, attempt)
    return case


def _add_mark(case: Element, tag: str, outcome: Outcome, attempt: Attempt) -> None:
    message = printable(attempt.message or outcome.words)
    SubElement(case, tag, type=outcome.value, message=message).text = printable(attempt.detail)


def _add_totals(element: Element) -> None:
    cases = list(element.iter("testcase"))
    element.set("tests", str(len(cases)))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(sum(case.find(tag) is not None for case in cases)))
    element.set("time", f"{sum(float(case.get('time', 0)) for case in cases):.3f}")
