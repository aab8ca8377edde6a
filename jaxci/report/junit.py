"""`junit.xml`: one testcase for each test, in one testsuite for each target or file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from jaxci.model import Attempt, Outcome, TestPlanned
from jaxci.report import wording
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import standing
from jaxci.results.verdict import Verdict, judge
from jaxci.text import printable

_Case = tuple[TestResult, str | None]  # With "failure", "error" or "skipped", or None for a pass.


class Part(NamedTuple):
    """One of several runs in a document."""

    name: str
    run: Run | None
    problem: str  # Why it is red, if it is.


def document(run: Run) -> Iterator[bytes]:
    """Yields the XML in chunks, since the element tree of a huge run would not fit in memory.

    It holds a failure or an error exactly when the run is red.
    """
    cases = _cases_of(run)
    yield _start(wording.headline(run), _count(cases))
    yield from _suites(cases)
    yield b"</testsuites>\n"


def combined(name: str, parts: Callable[[], Iterable[Part]]) -> Iterator[bytes]:
    """One document for several runs. `parts` is called twice, so that it can read one at a time."""
    counts: Counter[str | None] = Counter()
    for part in parts():
        counts.update(_count(_cases_of_part(part)))
    yield _start(name, counts)
    for part in parts():
        yield from _suites(_cases_of_part(part), f" [{part.name}]")
    yield b"</testsuites>\n"


def _cases_of(run: Run) -> list[_Case]:
    results = sorted(run.results(), key=lambda result: result.planned.test)
    cases = [(result, _tag(result, run.has_golden_list)) for result in results]
    text = "\n".join(problem.text for problem in run.problems)
    if not text and judge(run) in (Verdict.INTERRUPTED, Verdict.NOTHING_RAN):
        text = wording.headline(run)
    return [*cases, _case_of_whole(text)] if text else cases


def _cases_of_part(part: Part) -> list[_Case]:
    cases = _cases_of(part.run) if part.run else []
    is_red = any(tag in ("failure", "error") for _, tag in cases)
    if not part.run or (part.problem and not is_red):
        cases.append(_case_of_whole(part.problem))
    return cases


def _case_of_whole(problem: str) -> _Case:
    """A testcase that stands for the job itself. It passed if there is no problem."""
    outcome = Outcome.ERRORED if problem else Outcome.PASSED
    attempt = Attempt(outcome, message=problem.partition("\n")[0], detail=problem)
    return TestResult("run", TestPlanned("jaxci"), (attempt,)), "error" if problem else None


def _start(name: str, counts: Counter[str | None]) -> bytes:
    # No newline after the declaration: the first line names the devices.
    return f'<?xml version="1.0" encoding="UTF-8"?><testsuites {_totals(name, counts)}>\n'.encode()


def _suites(cases: Sequence[_Case], suffix: str = "") -> Iterator[bytes]:
    for target, group in groupby(cases, key=lambda case: case[0].planned.test):
        members = list(group)
        yield f"  <testsuite {_totals(target + suffix, _count(members))}>\n".encode()
        yield from (_case(*case, suffix).encode() for case in members)
        yield b"  </testsuite>\n"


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


def _count(cases: Sequence[_Case]) -> Counter[str | None]:
    """The cases by tag, and their time."""
    counts = Counter(tag for _, tag in cases)
    counts["tests"] = len(cases)
    counts["microseconds"] = round(1e6 * sum(result.last.seconds for result, _ in cases))
    return counts


def _totals(name: str, counts: Counter[str | None]) -> str:
    return _attributes(
        name=name,
        tests=counts["tests"],
        failures=counts["failure"],
        errors=counts["error"],
        skipped=counts["skipped"],
        time=f"{counts['microseconds'] / 1e6:.3f}",
    )


def _case(result: TestResult, tag: str | None, suffix: str) -> str:
    target, last = result.planned.test, result.last
    name = result.id.removeprefix(f"{target}::")
    marks = []
    if properties := [*last.properties, *([("node", last.node)] if last.node else [])]:
        items = [f"<property {_attributes(name=k, value=v)}/>" for k, v in properties]
        marks.append(f"<properties>{''.join(items)}</properties>")
    if tag:
        marks.append(_mark(tag, result.outcome, last))
    if result.flaky:  # Maven Surefire's element, which most viewers know.
        failed = [attempt for attempt in result.attempts if attempt.outcome.is_failure]
        marks += [_mark("flakyFailure", attempt.outcome, attempt) for attempt in failed]
    attributes = _attributes(classname=target + suffix, name=name, time=f"{last.seconds:.3f}")
    return f"    <testcase {attributes}>{''.join(marks)}</testcase>\n"


def _mark(tag: str, outcome: Outcome, attempt: Attempt) -> str:
    message = attempt.message or outcome.words
    if tag == "skipped" and outcome.is_failure:
        message = f"known failure: {message}"
    attributes = _attributes(type=outcome.value, message=message)
    return f"<{tag} {attributes}>{escape(printable(attempt.detail), quote=False)}</{tag}>"
