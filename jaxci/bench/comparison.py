"""Compares two sets of samples, and gives each benchmark a verdict. It does no I/O."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from jaxci.bench import intervals
from jaxci.bench.intervals import Interval
from jaxci.bench.request import MARGIN
from jaxci.bench.samples import Benchmark, Samples, is_usable
from jaxci.config import values
from jaxci.config.project import BenchTable
from jaxci.results.verdict import Verdict

COMPARISON = "comparison.json"
ALPHA = 0.05  # The chance of any false alarm in a whole comparison.
TIME = "time"
_THROUGHPUT = re.compile(r"per_sec|/s(ec)?$|flops|throughput|bandwidth|qps", re.IGNORECASE)


class BenchmarkVerdict(StrEnum):
    """In the order of a report."""

    SLOWER = "slower"
    BROKEN = "errors on head"
    FASTER = "faster"
    INCONCLUSIVE = "inconclusive"
    ERRORS = "errors on both"
    REPAIRED = "errors on base"
    SKIPPED = "skipped"
    REMOVED = "removed"
    ADDED = "added"
    UNCHANGED = "unchanged"
    COUNTER = "not judged"  # A counter of which more may be better or worse.

    @property
    def fails(self) -> bool:
        return self in (BenchmarkVerdict.SLOWER, BenchmarkVerdict.BROKEN)


class Row(Struct, omit_defaults=True):
    name: str
    metric: str
    verdict: BenchmarkVerdict
    base: float | None = None  # Seconds, or the counter's value.
    head: float | None = None
    ratio: float | None = None  # Head over base.
    low: float | None = None
    high: float | None = None
    threshold: float | None = None
    samples: int = 0
    message: str = ""


class Side(Struct):
    commit: str | None
    dirty: bool
    machine: dict[str, str]
    software: dict[str, str]


class Comparison(Struct):
    verdict: str
    base: Side
    head: Side
    paired: bool
    rows: list[Row]
    notes: list[str]
    format: int = 1


class Rules(NamedTuple):
    table: BenchTable = BenchTable()
    margin: float = MARGIN

    def threshold(self, name: str) -> float:
        matching = [rule for rule in self.table.thresholds if fnmatchcase(name, rule.match.strip())]
        return values.percentage((matching[-1] if matching else self.table).threshold.strip())


def compare(base: Samples, head: Samples, rules: Rules) -> Comparison:
    paired = bool(base.pairing) and base.pairing == head.pairing
    names = list(dict.fromkeys([*head.benchmarks, *base.benchmarks]))
    sides = [(name, base.benchmarks.get(name), head.benchmarks.get(name)) for name in names]
    if paired:  # The same alpha as in sampling. Rates are left out, as they only mirror the time.
        alpha = ALPHA / max(1, len(base.benchmarks.keys() & head.benchmarks.keys()))
    else:
        counts = [1 + len(_counters(b, h, judged=True)) for _, b, h in sides if b and h]
        alpha = ALPHA / max(1, sum(counts))
    rows = [row for side in sides for row in _rows(*side, rules, alpha, paired)]
    rank = {verdict: index for index, verdict in enumerate(BenchmarkVerdict)}
    rows.sort(key=lambda row: (rank[row.verdict], -abs(math.log(row.ratio or 1)), row.name))
    notes = list(_notes(rows, rules, paired))
    return Comparison(overall(rows), _side(base), _side(head), paired, rows, notes)


def _side(samples: Samples) -> Side:
    return Side(samples.commit, samples.dirty, samples.machine, samples.software)


def overall(rows: Sequence[Row]) -> Verdict:
    if any(row.verdict.fails for row in rows):
        return Verdict.FAILED
    return Verdict.PASSED if any(row.ratio for row in rows) else Verdict.NOTHING_RAN


def _rows(
    name: str,
    base: Benchmark | None,
    head: Benchmark | None,
    rules: Rules,
    alpha: float,
    paired: bool,
) -> Iterator[Row]:
    if not (base and head and _has_times(base) and _has_times(head)):
        yield _unmeasured(name, base, head)
    elif paired:
        yield paired_row(name, base, head, rules, alpha)
    else:
        times = [[statistics.median(p.seconds) for p in side.processes] for side in (base, head)]
        yield _unpaired_row(name, TIME, times[0], times[1], rules, alpha)
        for key in _counters(base, head, judged=False):
            found = [[p.counters[key] for p in side.processes] for side in (base, head)]
            row = _unpaired_row(name, key, found[0], found[1], rules, alpha)
            if row.verdict is not BenchmarkVerdict.COUNTER or row.base != row.head:
                yield row
        usable = _counters(head, head, judged=True)
        for key in set(_counters(base, base, judged=True)).difference(usable):
            message = f"{key} is missing, zero or not a number"
            yield Row(name, key, BenchmarkVerdict.BROKEN, message=message)


def _has_times(benchmark: Benchmark) -> bool:
    return bool(benchmark.processes) and not benchmark.error


def _counters(base: Benchmark, head: Benchmark, judged: bool) -> list[str]:
    processes = [*base.processes, *head.processes]
    keys = list(processes[0].counters) if processes else []
    shared = [key for key in keys if all(is_usable(p.counters.get(key, 0)) for p in processes)]
    return [key for key in shared if not judged or _THROUGHPUT.search(key)]


def _unmeasured(name: str, base: Benchmark | None, head: Benchmark | None) -> Row:
    if not head:
        return Row(name, TIME, BenchmarkVerdict.REMOVED)
    if head.error:
        verdict = BenchmarkVerdict.BROKEN
        if base and base.error:
            verdict = BenchmarkVerdict.ERRORS
        elif head.declined and not base:  # This machine cannot run it: no fault of the change.
            verdict = BenchmarkVerdict.SKIPPED
        return Row(name, TIME, verdict, message=head.error)
    if not base:
        seconds = head.seconds() if head.processes else None
        return Row(name, TIME, BenchmarkVerdict.ADDED, head=seconds)
    if base.error:
        return Row(name, TIME, BenchmarkVerdict.REPAIRED, message=base.error)
    return Row(name, TIME, BenchmarkVerdict.SKIPPED, message=head.skipped or base.skipped)


def paired_row(name: str, base: Benchmark, head: Benchmark, rules: Rules, alpha: float) -> Row:
    pairs = zip(base.processes, head.processes, strict=False)
    samples = [intervals.paired_sample(b.seconds, h.seconds) for b, h in pairs]
    typical = base.seconds(), head.seconds()
    row = Row(name, TIME, BenchmarkVerdict.INCONCLUSIVE, *typical, samples=len(samples))
    return _judged(row, intervals.sequential(samples, alpha), (min(samples), max(samples)), rules)


def _unpaired_row(
    name: str, metric: str, base: list[float], head: list[float], rules: Rules, alpha: float
) -> Row:
    logs = [[math.log(value) for value in side] for side in (base, head)]
    typical, count = (statistics.median(base), statistics.median(head)), min(len(base), len(head))
    row = Row(name, metric, BenchmarkVerdict.INCONCLUSIVE, *typical, samples=count)
    extremes = min(logs[1]) - max(logs[0]), max(logs[1]) - min(logs[0])
    row = _judged(row, intervals.unpaired(logs[0], logs[1], alpha), extremes, rules)
    if metric != TIME and not _THROUGHPUT.search(metric):
        row.verdict = BenchmarkVerdict.COUNTER
    return row


def _judged(row: Row, interval: Interval, extremes: tuple[float, float], rules: Rules) -> Row:
    """`extremes` are the least and the greatest log ratio that any two processes gave."""
    (centre, low, high), row.threshold = interval, rules.threshold(row.name)
    effect, margin = math.log1p(row.threshold), math.log(rules.margin)
    row.ratio = _exp(centre)
    if high - low < 100:
        row.low, row.high = _exp(low), _exp(high)
    beyond_margin = extremes[0] > margin or extremes[1] < -margin
    if abs(centre) > effect and (low > 0 or high < 0 or beyond_margin):
        is_worse = (centre > 0) == (row.metric == TIME)
        row.verdict = BenchmarkVerdict.SLOWER if is_worse else BenchmarkVerdict.FASTER
    elif -effect <= low and high <= effect:
        row.verdict = BenchmarkVerdict.UNCHANGED
    return row


def _exp(value: float) -> float:
    return math.exp(max(-700, min(700, value)))


def _notes(rows: Sequence[Row], rules: Rules, paired: bool) -> Iterator[str]:
    wide = f"Only a change beyond {rules.margin:g} times is called there."
    if not paired and any(row.samples == 1 for row in rows):
        yield (
            f"One process a side cannot show the noise between processes. {wide} "
            "Give several files a side, or use `jaxci bench ab`."
        )
    elif not paired:
        yield "The sides were not measured together, so the machine's drift can pass for a change."
    elif any(row.ratio and row.low is None for row in rows):
        yield f"Some benchmarks have too few pairs for an interval. {wide} Raise --budget."
    elif any(row.verdict is BenchmarkVerdict.INCONCLUSIVE for row in rows):
        yield "What is inconclusive could be anywhere in its interval. Raise --budget to narrow it."


def machine_warnings(files: Sequence[Samples]) -> Iterator[str]:
    for key in dict.fromkeys(key for file in files for key in file.machine):
        found = dict.fromkeys(file.machine[key] for file in files if key in file.machine)
        if len(found) > 1:
            yield f"The machines differ: {key} is {' and '.join(found)}."
