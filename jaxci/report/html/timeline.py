"""Lays out the chart of which test used which device when. x and width are percentages."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxci.model import Attempt
from jaxci.results.run import Run, TestResult
from jaxci.text import plural, shorten

MAX_LANES, _MAX_ROWS = 64, 16
_THINNEST = 0.4  # Neighbours that are thinner than this become one bar.


class Span(NamedTuple):
    start: float
    end: float
    name: str
    kind: str  # "good", "bad" or "waiting"
    tests: int = 1


class Bar(NamedTuple):
    x: float
    width: float
    row: int
    kind: str
    title: str


class Lane(NamedTuple):
    device: str
    rows: int
    bars: list[Bar]
    words: str


class Timeline(NamedTuple):
    lanes: list[Lane]
    left_out: int
    ticks: list[tuple[float, str]]


def timeline(run: Run) -> Timeline | None:
    by_device: defaultdict[str, list[Span]] = defaultdict(list)
    for devices, span in _spans(run):
        for device in devices or ("no lease",):
            by_device[device].append(span)
    if not by_device:
        return None
    start = min(span.start for spans in by_device.values() for span in spans)
    seconds = max(max(span.end for spans in by_device.values() for span in spans) - start, 1e-3)
    known = [device.id for device in run.context.inventory.devices]
    # A merged run names its devices by shard, and those of the first alone would look idle.
    idle = known if by_device.keys() & known else []
    names = list(dict.fromkeys([*idle, *sorted(by_device)]))
    lanes = [_lane(name, by_device[name], start, seconds) for name in names[:MAX_LANES]]
    return Timeline(lanes, len(names) - len(lanes), _ticks(seconds))


def clock(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def _ticks(seconds: float) -> list[tuple[float, str]]:
    unit = 1 if seconds < 600 else 60 if seconds < 36_000 else 3600
    size = unit * 10 ** math.floor(math.log10(seconds / unit / 4))
    step = next(size * factor for factor in (1, 2, 5, 10) if seconds / (size * factor) <= 8)
    marks = [index * step for index in range(9) if index * step < 0.95 * seconds]
    return [(round(100 * mark / seconds, 2), clock(mark)) for mark in marks]


def _spans(run: Run) -> Iterator[tuple[tuple[str, ...], Span]]:
    for name, attempts in _executions(run):
        first = attempts[0]
        seconds = max(first.shard_seconds, sum(attempt.seconds for attempt in attempts))
        # Bazel's clock starts before the wait for a lease, and a suite's after it.
        start = first.started if run.suite else first.started + first.waited
        kind = "bad" if any(attempt.outcome.is_failure for attempt in attempts) else "good"
        if first.waited >= 0.05:
            yield first.devices, Span(start - first.waited, start, name, "waiting")
        yield first.devices, Span(start, start + seconds, name, kind)


def _executions(run: Run) -> Iterator[tuple[str, Sequence[Attempt]]]:
    """Yields each lease's name and attempts: one test of a suite, or all of a Bazel shard."""
    shards: defaultdict[tuple[str, int | None, float], list[Attempt]] = defaultdict(list)
    for result, attempt in _timed(run.results()):
        if run.suite:
            yield result.id, (attempt,)
        else:
            shards[result.planned.test, attempt.shard, attempt.started].append(attempt)
    for (target, shard, _), attempts in shards.items():
        yield target + (f" (shard {shard})" if shard else ""), attempts


def _timed(results: Sequence[TestResult]) -> Iterator[tuple[TestResult, Attempt]]:
    return ((r, a) for r in results for a in r.attempts if a.started and not a.cached)


def _lane(device: str, spans: list[Span], start: float, seconds: float) -> Lane:
    spans.sort()
    running = [span for span in spans if span.kind != "waiting"]
    waiting = [span for span in spans if span.kind == "waiting"]
    rows = [*_in_rows(running), *_in_rows(waiting)]
    bars = [
        Bar(
            round(100 * (span.start - start) / seconds, 2),
            round(max(100 * (span.end - span.start) / seconds, 0.1), 2),
            number,
            span.kind,
            _title(span),
        )
        for number, row in enumerate(rows)
        for span in _joined(row, seconds * _THINNEST / 100)
    ]
    busy, shared, most = _occupancy(running)
    words = [f"idle {max(0, 1 - busy / seconds):.0%}"]
    if most > 1:
        words.append(f"shared {shared / seconds:.0%}, by up to {most} tests")
    if waiting:
        words.append(f"tests waited {clock(sum(s.end - s.start for s in waiting))}")
    return Lane(device, max(1, len(rows)), bars, "; ".join(words))


def _title(span: Span) -> str:
    name = shorten(span.name, 200) if span.tests == 1 else plural(span.tests, "short test")
    verb = {"good": "ran for", "bad": "failed after", "waiting": "waited for"}[span.kind]
    return f"{name} {verb} {clock(span.end - span.start)}"


def _overlap(earlier_end: float, start: float) -> bool:
    return earlier_end > start + 0.005  # Times are rounded to milliseconds.


def _in_rows(spans: Sequence[Span]) -> list[list[Span]]:
    rows: list[list[Span]] = []
    for span in spans:
        free = next((row for row in rows if not _overlap(row[-1].end, span.start)), None)
        if free is None and len(rows) < _MAX_ROWS:
            rows.append([span])
        else:
            (free or rows[-1]).append(span)
    return rows


def _joined(row: Sequence[Span], thinnest: float) -> list[Span]:
    """Merges neighbours that are too thin to see. Failures come last, to be drawn on top."""
    joined: list[Span] = []
    for span in sorted(row, key=lambda span: span.kind == "bad"):
        last = joined[-1] if joined else None
        if (
            last
            and last.kind == span.kind
            and span.end - last.end < thinnest
            and (last.tests > 1 or last.end - last.start < thinnest)
        ):
            joined[-1] = last._replace(end=max(last.end, span.end), tests=last.tests + 1)
        else:
            joined.append(span)
    return joined


def _occupancy(spans: Sequence[Span]) -> tuple[float, float, int]:
    """The seconds with a test and with several, and the most tests at once."""
    busy = shared = 0.0
    first_end = second_end = -math.inf  # The two latest ends so far.
    ends: list[float] = []
    most = 0
    for span in spans:
        busy += max(0, span.end - max(span.start, first_end))
        shared += max(0, min(span.end, first_end) - max(span.start, second_end))
        second_end, first_end = sorted((second_end, first_end, span.end))[1:]
        while ends and not _overlap(ends[0], span.start):
            heapq.heappop(ends)
        heapq.heappush(ends, span.end)
        most = max(most, len(ends))
    return busy, shared, most
