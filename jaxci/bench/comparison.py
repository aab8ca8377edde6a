"""Compares two sets of samples, and gives each benchmark a verdict. It does no I/O."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence

from msgspec import Struct

from jaxci.bench import intervals
from jaxci.bench.exact import exact_rows
from jaxci.bench.explanation import Explanation, explain
from jaxci.bench.intervals import Interval
from jaxci.bench.rows import COMPILE_TIME, LEAST_COMPILE_SECONDS, TIME, BenchmarkVerdict, Row, Rules
from jaxci.bench.samples import Benchmark, Samples, is_usable
from jaxci.results.verdict import Verdict

COMPARISON = "comparison.json"
ALPHA = 0.05  # The chance of any false alarm in a whole comparison.
_ALPHA_OF_OTHERS = 0.01  # The part of that for paired compile times and counters, if there are any.
_BUILT_IN_RATES = ("items_per_second", "bytes_per_second")
_THROUGHPUT = re.compile(r"per_sec|/s(ec)?$|flops|throughput|bandwidth|qps", re.IGNORECASE)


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
    explanations: list[Explanation] = []


def compare(base: Samples, head: Samples, rules: Rules) -> Comparison:
    paired = bool(base.pairing) and base.pairing == head.pairing
    names = list(dict.fromkeys([*head.benchmarks, *base.benchmarks]))
    sides = [(name, base.benchmarks.get(name), head.benchmarks.get(name)) for name in names]
    alphas = _alphas([(b, h) for _, b, h in sides if b and h], paired)
    rows = [row for side in sides for row in _rows(*side, rules, alphas, paired)]
    rank = {verdict: index for index, verdict in enumerate(BenchmarkVerdict)}
    rows.sort(key=lambda row: (rank[row.verdict], -abs(math.log(row.ratio or 1)), row.name))
    notes = list(_notes(rows, rules, paired))
    worse = dict.fromkeys(
        row.name for row in rows if row.verdict.fails and row.name in base.benchmarks
    )
    why = [explain(name, base.benchmarks[name], head.benchmarks[name]) for name in worse]
    found = list(filter(None, why))
    return Comparison(
        overall(rows), _side(base), _side(head), paired, rows, notes, explanations=found
    )


def _alphas(both: Sequence[tuple[Benchmark, Benchmark]], paired: bool) -> tuple[float, float]:
    """The false alarm rate allowed for each time, and for each compile time or counter."""
    others = sum(len(_judged_others(base, head, paired)) for base, head in both)
    if paired and others:
        return (ALPHA - _ALPHA_OF_OTHERS) / len(both), _ALPHA_OF_OTHERS / others
    return (ALPHA / max(1, len(both) + others),) * 2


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
    alphas: tuple[float, float],
    paired: bool,
) -> Iterator[Row]:
    if not (base and head and _has_times(base) and _has_times(head)):
        yield _unmeasured(name, base, head)
        return
    if paired:
        time = paired_row(name, base, head, rules, alphas[0])
    else:
        times = [[statistics.median(p.seconds) for p in side.processes] for side in (base, head)]
        time = _unpaired_row(name, TIME, times[0], times[1], rules, alphas[0])
    yield time
    judged = _judged_others(base, head, paired)
    for metric, (old, new) in _others(base, head, paired).items():
        row = (_paired_values if paired else _unpaired_row)(
            name, metric, old, new, rules, alphas[1]
        )
        if metric not in judged:
            row.verdict = BenchmarkVerdict.NOT_JUDGED
        if paired or metric in judged or row.base != row.head:
            yield row
    usable = _counters(head, head, judged=True)
    for key in set(_counters(base, base, judged=True)).difference(usable):
        yield Row(
            name, key, BenchmarkVerdict.BROKEN, message=f"{key} is missing, zero or not a number"
        )
    yield from exact_rows(time, base, head, rules)


def _others(base: Benchmark, head: Benchmark, paired: bool) -> dict[str, list[list[float]]]:
    """The measures besides time, with each side's value in each process."""
    sides = base.processes, head.processes
    found = {
        key: [[p.counters[key] for p in side] for side in sides]
        for key in _counters(base, head, judged=False)
        if not (paired and key in _BUILT_IN_RATES and _does_the_same_work(base, head, key))
    }
    compiling = [[p.compile_seconds for p in side] for side in sides]
    if all(side and all(side) for side in compiling):
        found[COMPILE_TIME] = compiling
    return found


def _does_the_same_work(base: Benchmark, head: Benchmark, rate: str) -> bool:
    """Whether an iteration processes as much on both sides. The rate then repeats the time."""
    work = [
        statistics.median(p.counters[rate] * statistics.median(p.seconds) for p in side.processes)
        for side in (base, head)
    ]
    return math.isclose(work[0], work[1], rel_tol=0.25)


def _judged_others(base: Benchmark, head: Benchmark, paired: bool) -> list[str]:
    if not (_has_times(base) and _has_times(head)):
        return []
    found = _others(base, head, paired)
    longest = max(map(statistics.median, found.get(COMPILE_TIME, [[0]])))
    compiling = [COMPILE_TIME] if longest >= LEAST_COMPILE_SECONDS else []
    return [*compiling, *filter(_THROUGHPUT.search, found)]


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


def _paired_values(
    name: str, metric: str, base: list[float], head: list[float], rules: Rules, alpha: float
) -> Row:
    samples = [math.log(h / b) for b, h in zip(base, head, strict=False)]
    typical = statistics.median(base), statistics.median(head)
    row = Row(name, metric, BenchmarkVerdict.INCONCLUSIVE, *typical, samples=len(samples))
    # One pair's value is not a median of slices, and a pause can double it.
    extremes = (min(samples), max(samples)) if len(samples) > 2 else (0, 0)
    return _judged(row, intervals.sequential(samples, alpha), extremes, rules)


def _unpaired_row(
    name: str, metric: str, base: list[float], head: list[float], rules: Rules, alpha: float
) -> Row:
    logs = [[math.log(value) for value in side] for side in (base, head)]
    typical, count = (statistics.median(base), statistics.median(head)), min(len(base), len(head))
    row = Row(name, metric, BenchmarkVerdict.INCONCLUSIVE, *typical, samples=count)
    extremes = min(logs[1]) - max(logs[0]), max(logs[1]) - min(logs[0])
    return _judged(row, intervals.unpaired(logs[0], logs[1], alpha), extremes, rules)


def _judged(row: Row, interval: Interval, extremes: tuple[float, float], rules: Rules) -> Row:
    """Gives the row its ratio, interval and verdict.

    `extremes` are the least and the greatest log ratio that any two processes gave.
    """
    (centre, low, high), row.threshold = interval, rules.threshold(row.name, row.metric)
    effect, margin = math.log1p(row.threshold), math.log(rules.margin)
    row.ratio = _exp(centre)
    if high - low < 100:
        row.low, row.high = _exp(low), _exp(high)
    beyond_margin = extremes[0] > margin or extremes[1] < -margin
    if abs(centre) > effect and (low > 0 or high < 0 or beyond_margin):
        is_worse = (centre > 0) == (row.metric in (TIME, COMPILE_TIME))
        row.verdict = BenchmarkVerdict.SLOWER if is_worse else BenchmarkVerdict.FASTER
    elif -effect <= low and high <= effect:
        row.verdict = BenchmarkVerdict.UNCHANGED
    return row


def _exp(value: float) -> float:
    return math.exp(max(-700, min(700, value)))


def _notes(rows: Sequence[Row], rules: Rules, paired: bool) -> Iterator[str]:
    wide = f"Only a change beyond {rules.margin:g} times is reported for those."
    if not paired and any(row.samples == 1 for row in rows):
        yield (
            f"Some benchmarks have one process on a side, which gives no interval. {wide} "
            "Give several files for each side, or use `jaxci bench ab`."
        )
    elif not paired:
        yield "The sides were not measured together, so the machine's drift can pass for a change."
    elif any(row.samples and row.low is None and row.metric == TIME for row in rows):
        yield f"Some benchmarks have too few pairs for an interval. {wide} Raise --budget."
    elif any(row.verdict is BenchmarkVerdict.INCONCLUSIVE for row in rows):
        yield "What is inconclusive could be anywhere in its interval. Raise --budget to narrow it."


def machine_warnings(files: Sequence[Samples]) -> Iterator[str]:
    for key in dict.fromkeys(key for file in files for key in file.machine):
        found = dict.fromkeys(file.machine[key] for file in files if key in file.machine)
        if len(found) > 1:
            yield f"The machines differ: {key} is {' and '.join(found)}."
