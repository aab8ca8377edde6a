"""`junit.xml`: one testcase for each test, in one testsuite for each target or file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from jaxci.model import Attempt, Outcome, TestPlanned
from jaxci.report import wording
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import standing
from jaxci.results.verdict import Verdict, judge
from jaxci.text import printable

_Case = tuple[TestResult, str | None]  # With "failure", "error" or "skipped", or None for a pass.


def document(run: Run) -> Iterator[bytes]:
    """Yields the XML in chunks, since the element tree of a huge run would not fit in memory.

    It holds a failure or an error exactly when the run is red.
    """
    results = sorted(run.results(), key=lambda result: result.planned.test)
    cases = [(result, _tag(result, run.has_golden_list)) for result in results]
    text = "\n".join(problem.text for problem in run.problems)
    if not text and judge(run) in (Verdict.INTERRUPTED, Verdict.NOTHING_RAN):
        text = wording.headline(run)
    if text:
        attempt = Attempt(Outcome.ERRORED, message=text.partition("\n")[0], detail=text)
        cases.append((TestResult("run", TestPlanned("jaxci"), (attempt,)), "error"))
    # No newline after the declaration: the first line names the devices.
    yield b'<?xml version="1.0" encoding="UTF-8"?>'
    yield f"<testsuites {_totals(wording.headline(run), cases)}>\n".encode()
    for target, group in groupby(cases, key=lambda case: case[0].planned.test):
        members = list(group)
        yield f"  <testsuite {_totals(target, members)}>\n".encode()
        yield from (_case(*case).encode() for case in members)
        yield b"  </testsuite>\n"
    yield b"</testsuites>\n"


def _tag(result: TestResult, has_golden_list: bool) -> str | None:
    """Returns the element for the outcome. A known failure is a skip, like pytest's xfail."""
    if result.outcome is Outcome.PASSED:
        return None
    if not standing(result, has_golden_list).fails and result.outcome is not Outcome.BUILD_FAILED:
        return "skipped"
    return "failure" if result.outcome in (Outcome.FAILED, Outcome.SKIPPED) else "error"


def _attributes(**values: object) -> str:
    return " ".join(f'{name}="{_quoted(str(value))}"' for name, value in values.items())


def _quoted(text: str) -> str:
    return escape(printable(text)).replace("\n", "&#10;").replace("\t", "&#9;")


def _totals(name: str, cases: Sequence[_Case]) -> str:
    marks = Counter(tag for _, tag in cases)
    return _attributes(
        name=name,
        tests=len(cases),
        failures=marks["failure"],
        errors=marks["error"],
        skipped=marks["skipped"],
        time=f"{sum(result.last.seconds for result, _ in cases):.3f}",
    )


def _case(result: TestResult, tag: str | None) -> str:
    target, last = result.planned.test, result.last
    name = result.id.removeprefix(f"{target}::")
    marks = []
    if last.properties:
        items = [f"<property {_attributes(name=k, value=v)}/>" for k, v in last.properties]
        marks.append(f"<properties>{''.join(items)}</properties>")
    if tag:
        marks.append(_mark(tag, result.outcome, last))
    if result.flaky:  # Maven Surefire's element, which most viewers know.
        failed = [attempt for attempt in result.attempts if attempt.outcome.is_failure]
        marks += [_mark("flakyFailure", attempt.outcome, attempt) for attempt in failed]
    attributes = _attributes(classname=target, name=name, time=f"{last.seconds:.3f}")
    return f"    <testcase {attributes}>{''.join(marks)}</testcase>\n"


def _mark(tag: str, outcome: Outcome, attempt: Attempt) -> str:
    message = attempt.message or outcome.words
    if tag == "skipped" and outcome.is_failure:
        message = f"known failure: {message}"
    attributes = _attributes(type=outcome.value, message=message)
    return f"<{tag} {attributes}>{escape(printable(attempt.detail), quote=False)}</{tag}>"
