"""`junit.xml`: one testcase for each test, in one testsuite for each target or file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from jaxci.model import Attempt, Expectation, Outcome, TestPlanned
from jaxci.report import wording
from jaxci.results.run import Result, Run
from jaxci.results.verdict import Verdict, judge
from jaxci.text import printable

# What did not run is an error, so that a reader of this file alone cannot call the run green.
_MARKS = {Outcome.PASSED: None, Outcome.SKIPPED: "skipped", Outcome.FAILED: "failure"}


def document(run: Run) -> Iterator[bytes]:
    """In parts, since a tree of a huge run would not fit in memory."""
    results = sorted(run.results(), key=lambda result: result.planned.test)
    text = "\n".join(problem.text for problem in run.problems)
    if not text and judge(run) in (Verdict.INTERRUPTED, Verdict.NOTHING_RAN):
        text = wording.headline(run)
    if text:
        attempt = Attempt(Outcome.ERRORED, message=text.partition("\n")[0], detail=text)
        results.append(Result("run", TestPlanned("jaxci"), (attempt,)))
    # No newline after the declaration: the first line names the devices.
    yield b'<?xml version="1.0" encoding="UTF-8"?>'
    yield f"<testsuites {_totals(wording.headline(run), results)}>\n".encode()
    for target, group in groupby(results, key=lambda result: result.planned.test):
        members = list(group)
        yield f"  <testsuite {_totals(target, members)}>\n".encode()
        yield from (_case(result).encode() for result in members)
        yield b"  </testsuite>\n"
    yield b"</testsuites>\n"


def _tag(result: Result) -> str | None:
    lost = result.outcome is Outcome.SKIPPED and result.expected is Expectation.PASS
    return "failure" if lost else _MARKS.get(result.outcome, "error")


def _attributes(**values: object) -> str:
    return " ".join(f'{name}="{_quoted(str(value))}"' for name, value in values.items())


def _quoted(text: str) -> str:
    return escape(printable(text)).replace("\n", "&#10;").replace("\t", "&#9;")


def _totals(name: str, results: Sequence[Result]) -> str:
    marks = Counter(map(_tag, results))
    return _attributes(
        name=name,
        tests=len(results),
        failures=marks["failure"],
        errors=marks["error"],
        skipped=marks["skipped"],
        time=f"{sum(result.last.seconds for result in results):.3f}",
    )


def _case(result: Result) -> str:
    target, last = result.planned.test, result.last
    name = result.id.removeprefix(f"{target}::")
    tag = _tag(result)
    marks = [_mark(tag, result.outcome, last)] if tag else []
    if result.flaky:  # Maven Surefire's element, which most viewers know.
        failed = [attempt for attempt in result.attempts if attempt.outcome.is_failure]
        marks += [_mark("flakyFailure", attempt.outcome, attempt) for attempt in failed]
    attributes = _attributes(classname=target, name=name, time=f"{last.seconds:.3f}")
    return f"    <testcase {attributes}>{''.join(marks)}</testcase>\n"


def _mark(tag: str, outcome: Outcome, attempt: Attempt) -> str:
    attributes = _attributes(type=outcome.value, message=attempt.message or outcome.words)
    return f"<{tag} {attributes}>{escape(printable(attempt.detail), quote=False)}</{tag}>"
