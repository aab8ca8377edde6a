"""The pages of benchmarks: a comparison's ratios, and results with their history."""

import re
from collections.abc import Iterator
from functools import partial
from shlex import quote
from typing import NamedTuple

from jaxci.bench import report
from jaxci.bench.calibration import Calibration
from jaxci.bench.comparison import Comparison
from jaxci.bench.explanation import Explanation
from jaxci.bench.history import History, Series
from jaxci.bench.plots import Point, RatioAxis, line
from jaxci.bench.rows import TIME, BenchmarkVerdict, Row, shown_value
from jaxci.bench.samples import Samples
from jaxci.report.html.document import Advice, Page, plain_page, tone_of
from jaxci.results.changes import Change
from jaxci.text import plural

_MAX_ROWS, _MAX_SERIES, _MAX_COMMITS = 1000, 200, 100
_TONES = {
    BenchmarkVerdict.WRONG: "bad",
    BenchmarkVerdict.SLOWER: "bad",
    BenchmarkVerdict.LARGER: "bad",
    BenchmarkVerdict.BROKEN: "bad",
    BenchmarkVerdict.FASTER: "good",
    BenchmarkVerdict.SMALLER: "good",
}


class Ratios(NamedTuple):
    rows: list[tuple[Row, list[str], str]]  # Each with its cells and its tone.
    axis: RatioAxis
    left_out: int
    notes: list[str]
    explanations: list[Explanation]


class Trend(NamedTuple):
    name: str
    machine: str
    line: list[Point]
    now: str
    steps: list[str]


class Trends(NamedTuple):
    shown: list[Trend]
    left_out: int
    notes: list[str]


def ratios(comparison: Comparison) -> Ratios:
    rows = comparison.rows[:_MAX_ROWS]
    shown = [(row, report.cells(row), _TONES.get(row.verdict, "plain")) for row in rows]
    left_out, why = len(comparison.rows) - len(rows), comparison.explanations[:_MAX_SERIES]
    return Ratios(shown, RatioAxis(rows), left_out, comparison.notes, why)


def comparison_page(comparison: Comparison) -> Page:
    sides = {"base": report.describe(comparison.base), "head": report.describe(comparison.head)}
    listed = (*_TONES, BenchmarkVerdict.REPAIRED, BenchmarkVerdict.REMOVED, BenchmarkVerdict.ADDED)
    changes = [
        Change("", verdict, verdict.fails, names)
        for verdict in listed
        if (names := [row.label for row in comparison.rows if row.verdict is verdict])
    ]
    return Page(
        report.headline(comparison),
        "warn" if report.inconclusive(comparison) else tone_of(comparison.verdict == "passed"),
        [report.tally(comparison)],
        sides | comparison.head.machine,
        "The head is compared with the base.",
        changes,
        list(_advice(comparison)),
        "benchmarks.html",
        {"ratios": ratios(comparison), "samples": [], "trends": None},
    )


def _advice(comparison: Comparison) -> Iterator[Advice]:
    found = {row.verdict: row for row in reversed(comparison.rows)}
    if worst := found.get(BenchmarkVerdict.SLOWER) or found.get(BenchmarkVerdict.BROKEN):
        yield Advice(
            "To spend the whole budget on the worst, add this to the same command.",
            f"--filter {quote(f'^{re.escape(worst.name)}$')}",
        )
    if BenchmarkVerdict.INCONCLUSIVE in found:
        yield Advice("What is inconclusive may hide a change. Raise --budget, or narrow --filter.")
    if comparison.verdict == "nothing_ran":
        yield Advice("Nothing was measured on both sides. Check the targets and --filter.")


def calibration_page(calibration: Calibration) -> Page:
    verdict = "CALIBRATED" if calibration.trustworthy else "TOO MANY FALSE ALARMS"
    advice = "" if calibration.trustworthy else "Compare on a quieter machine, or raise thresholds."
    facts = {"devices": calibration.devices}
    return plain_page(f"{verdict} on {calibration.devices}", facts, calibration.text(), advice)


def trends(history: History) -> Trends:
    ordered = sorted(history.series, key=lambda series: not series.steps)
    several = len(history.machines) > 1
    shown = [
        _trend(series, ", ".join(history.machines[series.machine].values()) if several else "")
        for series in ordered[:_MAX_SERIES]
    ]
    return Trends(shown, len(ordered) - len(shown), history.notes)


def _trend(series: Series, machine: str) -> Trend:
    commits, seconds = series.commits[-_MAX_COMMITS:], series.seconds[-_MAX_COMMITS:]
    shown = partial(shown_value, series.metric)
    titles = [f"{c[:12]}: {shown(s)}" for c, s in zip(commits, seconds, strict=True)]
    marks = {
        commits.index(step.after): "bad" if step.ratio > 1 else "good"
        for step in series.steps
        if step.after in commits
    }
    return Trend(
        series.name,
        machine,
        line(seconds, titles, marks, least=0.2 * max(seconds)),
        shown(seconds[-1]),
        [f"{step.word}, {step.ratio:.2f} times, in {step.commits}" for step in series.steps],
    )


def samples_page(samples: Samples, history: History) -> Page:
    rows = [report.sample_cells(*item) for item in samples.benchmarks.items()]
    page = history_page(history)
    if broken := [name for name, found in samples.benchmarks.items() if found.is_broken]:
        page = page._replace(
            changes=[Change("", "errors", True, broken), *page.changes],
            advice=[Advice("Fix the benchmarks that have an error."), *page.advice],
        )
    return page._replace(
        headline=report.samples_headline(samples),
        tone=tone_of(samples.verdict() == "passed"),
        summary=[],
        facts={"code": report.describe(samples), **samples.machine},
        details={**page.details, "samples": rows[:_MAX_ROWS]},
    )


def history_page(history: History) -> Page:
    steps = [(series, step) for series in history.series for step in series.steps]
    changes = [
        Change("", f"{word} since a commit", word in ("slower", "larger"), names)
        for word in ("slower", "larger", "faster", "smaller")
        if (names := [f"{s.name} in {step.commits}" for s, step in steps if step.word == word])
    ]
    worst = max((step for _, step in steps), key=lambda step: step.ratio, default=None)
    advice = []
    if worst and worst.ratio > 1:
        text = "Confirm the largest slowdown, with your benchmark's target or file added."
        command = f"jaxci bench ab --base {quote(worst.before)} --head {quote(worst.after)}"
        advice.append(Advice(text, command))
    machines = [", ".join(facts.values()) for facts in history.machines.values()]
    return Page(
        f"History of {plural(sum(s.metric == TIME for s in history.series), 'benchmark')}",
        tone_of(bool(history.series) and not advice),
        [],
        {f"machine {number}": facts for number, facts in enumerate(machines, start=1)},
        "A change counts once it has lasted for three commits.",
        changes,
        advice,
        "benchmarks.html",
        {"ratios": None, "samples": [], "trends": trends(history)},
    )
