"""A run's tests for the page: its failures by cause, and the index that its script searches."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.config.project import TriageRule
from jaxci.model import Attempt
from jaxci.report import compilation
from jaxci.report.html.document import Index
from jaxci.results.directory import read_log_end
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import Standing, by_standing
from jaxci.results.triage import Group, triage
from jaxci.text import printable, shorten

MAX_LISTED = 100_000
_MAX_DETAIL_BYTES = 12 << 20
_MAX_EXCERPTS = 1000
_MAX_GROUPS = 100
# The order of tests on the page, the most urgent first.
ORDER = (
    *(Standing.REGRESSION, Standing.FAILURE, Standing.NOT_RUN, Standing.FLAKY),
    *(Standing.NEWLY_PASSING, Standing.KNOWN_FAILURE, Standing.SKIPPED, Standing.PASSING),
)


class Failures(NamedTuple):
    groups: list[Group]  # Regressions first.
    excerpts: list[str]  # One for each group that is shown.


def failures(
    run: Run, directory: Path, rules: Sequence[TriageRule], known: Collection[str] | None
) -> Failures:
    groups = sorted(triage(run, directory, rules, known), key=lambda group: not group.regressions)
    examples = {group.example.id for group in groups[:_MAX_GROUPS]}
    attempts = {result.id: result.last for result in run.results() if result.id in examples}
    return Failures(
        groups, [_excerpt(attempts[group.example.id], directory) for group in groups[:_MAX_GROUPS]]
    )


def _excerpt(attempt: Attempt, directory: Path) -> str:
    text = attempt.detail or read_log_end(directory, attempt.log, 4000)
    # Line by line, since pytest puts "E" before each line of the message.
    has_message = all(line.strip() in text for line in attempt.message.splitlines())
    return shorten(text if has_message else f"{attempt.message}\n{text}", 4000).strip()


def index(run: Run, groups: Sequence[Group]) -> Index:
    return Index([b"[", b",\n".join(_rows(run, groups)), b"]"])


def _rows(run: Run, groups: Sequence[Group]) -> Iterator[bytes]:
    """Yields a JSON row for each test, the most urgent first, with details up to a size limit."""
    group_of = {
        id: number
        for number, group in enumerate(groups)
        for member in group.members or [group]
        for id in member.tests
    }
    ordered = ((each, result) for each in ORDER for result in by_standing(run, each))
    room = _MAX_DETAIL_BYTES
    for number, (each, result) in zip(range(MAX_LISTED), ordered, strict=False):
        last = result.last
        words = compilation.word_for(result) if run.compilation else result.outcome.words
        row = [_text(result.id, 2000), each, words, last.seconds]
        row.append(group_of.get(result.id, -1))
        if detailed := room > 0 and each is not Standing.PASSING:
            row.append(_details(result, with_excerpt=number < _MAX_EXCERPTS))
        elif last.node:
            row.append({"node": _text(last.node, 100)})
        encoded = msgspec.json.encode(row)
        room -= len(encoded) if detailed else 0
        yield encoded


def _details(result: TestResult, with_excerpt: bool) -> dict[str, str]:
    attempts = result.attempts
    shown = next((a for a in reversed(attempts) if a.outcome.is_failure), result.last)
    details = {
        "message": _text(shown.message, 300),
        "excerpt": _text(shown.detail, 4000) if with_excerpt else "",
        "attempts": ", then ".join(a.outcome.words for a in attempts) if attempts[1:] else "",
        "node": _text(shown.node, 100),
        "log": printable(shown.log),
        "rerun": printable(result.rerun),
    }
    return {key: value for key, value in details.items() if value}


def _text(text: str, limit: int) -> str:
    return printable(shorten(text, limit))
