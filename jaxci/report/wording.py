"""The sentences that every report shares."""

from itertools import groupby

from jaxci.model import Outcome
from jaxci.results.run import Result, Run
from jaxci.results.verdict import judge
from jaxci.text import plural


def headline(run: Run) -> str:
    """Whether it is green, and on which devices."""
    verdict = judge(run).replace("_", " ").upper()
    return f"{verdict} on {run.context.inventory.describe()}"


def tally(run: Run) -> str:
    results, counts = run.results(), run.counts()
    outcomes = [f"{counts[o]} {o.words}" for o in Outcome if counts[o] or o is Outcome.PASSED]
    among = {
        "cached": sum(result.last.cached for result in results),
        "flaky": sum(result.flaky for result in results),
        "passed only alone": sum(result.contention for result in results),
    }
    remarks = ", ".join(f"{count} {word}" for word, count in among.items() if count)
    return (
        f"{plural(len(results), 'test')}: {', '.join(outcomes)}{f' ({remarks})' if remarks else ''}"
    )


def software(run: Run) -> str:
    context = run.context
    parts = [f"{name} {value}" for name, value in context.software.items()]
    if context.commit:
        parts.insert(0, f"commit {context.commit[:12]}{' with changes' if context.dirty else ''}")
    return ", ".join(parts)


def failures(run: Run) -> list[Result]:
    return [r for r in run.results() if r.outcome.is_failure or r.outcome is Outcome.BUILD_FAILED]


def remarks(run: Run) -> list[tuple[str, str]]:
    """What is neither a plain pass nor a failure: a heading and a line for each."""
    results = run.results()
    lines = [("error", problem.text) for problem in run.problems]
    lines += [("flaky", _after_failing(result)) for result in results if result.flaky]
    lines += [
        ("contention", f"{target} ran out of device memory and passed alone. {_CONTENTION_ADVICE}")
        for target in dict.fromkeys(result.planned.test for result in results if result.contention)
    ]
    whole_targets = [r for r in results if r.outcome is Outcome.SKIPPED and r.id == r.planned.test]
    lines += _by_reason("not run", [r for r in results if r.outcome is Outcome.NOT_RUN])
    lines += _by_reason("skipped", whole_targets)
    return lines + [("note", notice) for notice in run.notices]


_CONTENTION_ADVICE = 'Add the tag "jaxci_exclusive", or "jaxci_memory:SIZE" with its real need.'


def _after_failing(result: Result) -> str:
    log = next(attempt.log for attempt in result.attempts if attempt.outcome.is_failure)
    return f"{result.id} passed at attempt {len(result.attempts)}; the first failure is in {log}"


def _by_reason(heading: str, results: list[Result]) -> list[tuple[str, str]]:
    lines = []
    ordered = sorted(results, key=lambda result: result.last.message)
    for reason, group in groupby(ordered, key=lambda result: result.last.message):
        ids = [result.id for result in group]
        names = ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")
        lines.append((heading, f"{names}: {reason}" if reason else names))
    return lines
