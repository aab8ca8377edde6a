"""A run's failures, grouped by cause and ranked by the number of tests in each group."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from jaxci.config.project import TriageRule
from jaxci.model import Attempt, Outcome
from jaxci.results.causes import cause_of, family_of
from jaxci.results.directory import read_log_end
from jaxci.results.run import Run, TestResult

OUTPUT_HEADING = "\n---- stdout and stderr ----\n"
_LOG_END_BYTES = 64 << 10


class Example(Struct, frozen=True):
    id: str
    message: str
    log: str
    hlo: str
    rerun: str


class Group(Struct, frozen=True):
    cause: str
    count: int
    regressions: int
    new: bool
    label: str
    link: str
    example: Example
    tests: list[str]  # Empty for a family, whose members have them.
    members: list["Group"] = []


def causes(run: Run, directory: Path) -> dict[str, list[TestResult]]:
    found: defaultdict[str, list[TestResult]] = defaultdict(list)
    for result in run.results():
        if result.outcome.is_failure or result.outcome is Outcome.BUILD_FAILED:
            found[cause_of_attempt(result.last, directory)].append(result)
    return found


def cause_of_attempt(attempt: Attempt, directory: Path) -> str:
    log = read_log_end(directory, attempt.log, _LOG_END_BYTES) or attempt.detail
    message = attempt.message or attempt.detail.strip().rpartition("\n")[2]
    return cause_of(attempt.outcome, message, log.rpartition(OUTPUT_HEADING)[2])


def triage(
    run: Run, directory: Path, rules: Sequence[TriageRule], known: Collection[str] | None
) -> list[Group]:
    """`known` has the causes of an earlier run. Without one, nothing is called new."""
    families: defaultdict[str, list[Group]] = defaultdict(list)
    for cause, results in causes(run, directory).items():
        is_new = known is not None and cause not in known
        families[family_of(cause)].append(_group(cause, results, rules, is_new))
    return _ranked([_family(name, _ranked(members)) for name, members in families.items()])


def _ranked(groups: list[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (-group.count, group.cause))


def _group(cause: str, results: list[TestResult], rules: Sequence[TriageRule], new: bool) -> Group:
    quickest = min(results, key=lambda result: (result.expected is None, result.last.seconds))
    last = quickest.last
    texts = (cause, last.message, last.detail)
    rule = next((r for r in rules if any(re.search(r.match, text) for text in texts)), None)
    return Group(
        cause=cause,
        count=len(results),
        regressions=sum(result.must_pass for result in results),
        new=new,
        label=rule.label if rule else "",
        link=rule.link if rule else "",
        example=Example(quickest.id, last.message, last.log, last.hlo, quickest.rerun),
        tests=[result.id for result in results],
    )


def _family(name: str, members: list[Group]) -> Group:
    first = members[0]
    if len(members) == 1:
        return first
    agree = all((m.label, m.link) == (first.label, first.link) for m in members)
    return Group(
        cause=name,
        count=sum(member.count for member in members),
        regressions=sum(member.regressions for member in members),
        new=all(member.new for member in members),
        label=first.label if agree else "",
        link=first.link if agree else "",
        example=first.example,
        tests=[],
        members=members,
    )
