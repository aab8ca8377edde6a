"""The page of a night: its steps, their failures, and pass rates over time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxci.bench.page import Ratios, Trends
from jaxci.bench.plots import Point, line
from jaxci.report import wording
from jaxci.report.html.document import Advice, Page, tone_of
from jaxci.report.html.tests import Failures
from jaxci.report.night import finding, headline, opening
from jaxci.results.directory import PAGE
from jaxci.results.night import Night, Rates
from jaxci.text import commit_words

_MAX_FILES, _MAX_NIGHTS = 300, 90


class StepOutput(NamedTuple):
    """What a step left behind."""

    page: str = ""
    log: str = ""
    log_end: str = ""
    failures: Failures | None = None
    ratios: Ratios | None = None


class Rate(NamedTuple):
    name: str
    line: list[Point]
    range: str
    now: str
    share: float  # Of the tests that passed, when it last ran.
    change: int  # In the number that passed.


def night_page(night: Night, steps: Mapping[str, StepOutput], trends: Trends) -> Page:
    facts = {
        "devices": " and ".join(night.devices),
        "commit": commit_words(night.commit, False),
        "build": night.build,
    }
    rates = _rates(night.rates[-_MAX_NIGHTS:])
    details = {
        "steps": [(result, steps[result.name]) for result in night.steps],
        "bisections": {each.step: f"{each.directory}/{PAGE}" for each in night.culprits},
        "flaky": night.flaky,
        "rates": rates[: 1 + _MAX_FILES],
        "rates_left_out": max(0, len(rates) - 1 - _MAX_FILES),
        "trends": trends,
    }
    return Page(
        headline(night),
        tone_of(night.passed),
        [*map(finding, night.culprits), *night.notes],
        {key: value for key, value in facts.items() if value},
        f"Compared with the night of {night.previous}." if night.previous else opening(night),
        night.changes,
        list(_advice(night, steps)),
        "night.html",
        details,
    )


def _advice(night: Night, steps: Mapping[str, StepOutput]) -> Iterator[Advice]:
    for culprit in night.culprits:
        yield Advice(f"{finding(culprit)}. Repeat the failure on it.", culprit.repeat)
    accept = False
    for result in [result for result in night.steps if result.status]:
        failures = steps[result.name].failures
        if failures and failures.groups:
            accept |= bool((first := failures.groups[0]).regressions)
            yield Advice(f"Reproduce the first failure of {result.name}.", first.example.rerun)
        elif steps[result.name].log:
            yield Advice(f"Read the end of the log of {result.name}, below.")
    if accept:
        yield Advice("If the regressions are intended, accept them.", "jaxci nightly --accept")


def _rates(nights: Sequence[Rates]) -> list[Rate]:
    """All files together, then those that lost the most, then the weakest."""
    files = {file for night in nights for file, (_, ran) in night.files.items() if ran}
    if not files:
        return []
    totals = [
        (sum(passed for passed, _ in n.files.values()), sum(ran for _, ran in n.files.values()))
        for n in nights
    ]
    each = [_rate(file, nights, [n.files.get(file, (0, 0)) for n in nights]) for file in files]
    each.sort(key=lambda rate: (not rate.change, rate.change, rate.share, rate.name))
    return [_rate("All files", nights, totals), *each]


def _rate(name: str, nights: Sequence[Rates], counts: Sequence[tuple[int, int]]) -> Rate:
    shares = [passed / ran if ran else None for passed, ran in counts]
    words = [
        f"{wording.pass_rate(*each)} of {each[1]}" if each[1] else "not run" for each in counts
    ]
    titles = [f"{night.night}: {said}" for night, said in zip(nights, words, strict=True)]
    change = counts[-1][0] - counts[-2][0] if len(counts) > 1 else 0
    marks = {len(counts) - 1: "good" if change > 0 else "bad"} if change else {}
    last = next(share for share in reversed(shares) if share is not None)
    ranked = sorted((each for each in counts if each[1]), key=lambda each: each[0] / each[1])
    span = f"{wording.pass_rate(*ranked[0])} to {wording.pass_rate(*ranked[-1])}"
    return Rate(name, line(shares, titles, marks, least=0.05), span, words[-1], last, change)
