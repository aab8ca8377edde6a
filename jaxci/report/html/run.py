"""Builds the HTML report of a test run."""

import heapq
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from jaxci.config.project import Project, TriageRule
from jaxci.model import CoverageMeasured
from jaxci.report import compilation, wording
from jaxci.report.html import tests
from jaxci.report.html.document import Advice, Page, tone_of
from jaxci.report.html.timeline import clock, timeline
from jaxci.report.support import grid_of, totals, word_for
from jaxci.results.changes import (
    Change,
    case_of,
    changed_by_upgrade,
    changed_context,
    changed_tests,
)
from jaxci.results.run import Run
from jaxci.results.standing import Standing, by_standing, standings
from jaxci.results.support import ranked, read_support
from jaxci.results.triage import Group, causes
from jaxci.results.verdict import Verdict, judge
from jaxci.text import commit_words, plural

_SLOWEST = 15
_MAX_ROWS = 100  # Of remarks, missing operations and covered files.


class Stored(NamedTuple):
    run: Run
    directory: Path


def run_page(stored: Stored, project: Project, baseline: Stored | None = None) -> Page:
    run, directory = stored
    found = failures_of(stored, project.triage.rules, baseline)
    counts = standings(run)
    timed = [result for result in run.results() if result.last.seconds]
    details = {
        "failures": found,
        "index": tests.index(run, found.groups),
        "standings": {each.value: counts[each] for each in tests.ORDER if counts[each]},
        "unlisted": max(0, counts.total() - tests.MAX_LISTED),
        "remarks": wording.remarks(run),
        "max_rows": _MAX_ROWS,
        "timeline": timeline(run),
        "slowest": heapq.nlargest(_SLOWEST, timed, key=lambda result: result.last.seconds),
        "settings": run.context.settings,
        "clock": clock,
        "programs": compilation.described(run) if run.compilation else None,
        "support": _heat_map(directory, project),
        "coverage": _coverage(run.coverage) if run.coverage else None,
    }
    return Page(
        wording.headline(run),
        tone_of(judge(run) is Verdict.PASSED),
        [wording.tally(run), *wording.scores(run), f"Evidence: {wording.evidence(run)}"],
        _facts(run),
        _compared(run, baseline),
        [*_changes(run, baseline), *changed_by_upgrade("", run), *_new_causes(found.groups)],
        list(_advice(run, directory)),
        "run.html",
        details,
    )


def _heat_map(directory: Path, project: Project) -> dict[str, object] | None:
    if not (stored := read_support(directory)):
        return None
    support = ranked(stored, project.support.unsupported)
    parts = {"grid": grid_of(support), "totals": totals(support), "word_for": word_for}
    return parts | {"missing": support.missing()}


def _coverage(measured: CoverageMeasured) -> dict[str, object]:
    """The files with the most lines that did not run come first."""
    files = [(name, ran, total) for name, (ran, total) in measured.files.items()]
    files.sort(key=lambda file: (file[1] - file[2], file[0]))
    return {"files": files, "report": measured.report}


def failures_of(
    stored: Stored, rules: Sequence[TriageRule], baseline: Stored | None = None
) -> tests.Failures:
    suite = stored.run.suite
    known = causes(*baseline) if baseline else suite.known_causes if suite else None
    return tests.failures(*stored, rules, None if known is None else set(known))


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _facts(run: Run) -> dict[str, str]:
    context, facts = run.context, {"devices": wording.place(run)}
    if context.commit:
        facts["commit"] = commit_words(context.commit, context.dirty)
    took = clock(run.end.ended - context.started) if run.end else "it has not finished"
    return {**facts, **context.software, "started": _moment(context.started), "took": took}


def _compared(run: Run, baseline: Stored | None) -> str:
    if baseline:
        context = baseline.run.context
        at = f", at {commit_words(context.commit, context.dirty)}" if context.commit else ""
        return f"Compared with the run of {_moment(context.started)}{at}."
    if run.compilation:
        base = run.compilation.base
        return f"Compared with {base}." if base else "To compare with another commit, give --base."
    if run.suite and run.suite.golden:
        return f"Compared with the golden list {Path(run.suite.golden).name}."
    return "There is no golden list. To compare with another run, give jaxci report a --baseline."


def _changes(run: Run, baseline: Stored | None) -> Iterator[Change]:
    if baseline:
        yield from changed_tests("", baseline.run, run)
        earlier, cases = baseline.run, {case_of(run, r.id) for r in run.results()}
        if gone := [r.id for r in earlier.results() if case_of(earlier, r.id) not in cases]:
            yield Change("", "no longer there", True, gone)
        yield from changed_context("", baseline.run, run)
    elif run.compilation:
        changed = (each for each in run.programs.values() if each.changes)
        yield from (Change("", each.test, False, each.changes) for each in changed)
    elif run.has_golden_list:
        for each in (Standing.REGRESSION, Standing.NEWLY_PASSING):
            if ids := [r.id for r in by_standing(run, each)]:
                what = "regressions" if each.fails else "newly passing"
                yield Change("", what, each.fails, ids)


def _new_causes(groups: Sequence[Group]) -> Iterator[Change]:
    if new := [m.cause for group in groups for m in group.members or [group] if m.new]:
        yield Change("", "new causes of failure", True, new)


def _advice(run: Run, directory: Path) -> Iterator[Advice]:
    verdict, counts = judge(run), standings(run)
    yield from (Advice(problem.text) for problem in run.problems[:10])
    if verdict is Verdict.INTERRUPTED:
        again = "Add --resume to the same command." if run.suite else "Start it again."
        yield Advice(f"The run did not finish, so it proves nothing. {again}")
    if verdict is Verdict.NOTHING_RAN:
        yield Advice(wording.no_pass(run))
    if failing := wording.failures(run):
        quickest = min(failing, key=lambda result: result.last.seconds)
        yield Advice("Reproduce the quickest failure.", quickest.rerun)
    elif counts[Standing.NOT_RUN] and verdict is not Verdict.INTERRUPTED:
        yield Advice(f"{plural(counts[Standing.NOT_RUN], 'test')} did not run. See the remarks.")
    if counts[Standing.REGRESSION]:
        yield Advice(
            "If the regressions are intended, take them off the golden list.",
            f"jaxci accept --results-dir {quote(str(directory))}",
        )
    elif counts[Standing.NEWLY_PASSING] and verdict is Verdict.PASSED:
        yield Advice("--update-golden adds the newly passing tests to the golden list.")
    if flaky := [result for result in by_standing(run, Standing.FLAKY) if result.flaky]:
        yield Advice(f"Look into {plural(len(flaky), 'flaky test')}.", flaky[0].rerun)
