"""A machine's false alarms and sensitivity over many comparisons, beside a Mann-Whitney test's."""

import math
import statistics
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from jaxci.bench.comparison import ALPHA, Comparison
from jaxci.bench.rows import TIME, BenchmarkVerdict, Row
from jaxci.bench.samples import Benchmark, Samples
from jaxci.report.tables import table

CALIBRATION = "calibration.json"
_SIGNS = {BenchmarkVerdict.SLOWER: 1, BenchmarkVerdict.FASTER: -1}
_HEADINGS = ("Benchmark", "Detectable", "Inconclusive", "Slower / faster", "M-W one", "M-W pooled")
_METHODS = {
    "jaxci": "jaxci",
    "one": "Mann-Whitney, one process a side",
    "pooled": "Mann-Whitney, every slice pooled",
}


class Measurement(NamedTuple):
    """One comparison, with its samples and how long it took."""

    base: Samples
    head: Samples
    comparison: Comparison
    seconds: float


class Sensitivity(Struct):
    name: str
    slower: dict[str, int]  # By method: the comparisons that called it so.
    faster: dict[str, int]
    inconclusive: int
    detectable: float | None  # The smallest change that would be called nine times in ten.


class Calibration(Struct):
    devices: str
    identical: bool
    comparisons: int
    median_seconds: float
    alarms: dict[str, int]  # By method: the comparisons with any change called, slower or faster.
    benchmarks: list[Sensitivity]
    trustworthy: bool
    format: int = 1

    def text(self) -> str:
        kind = "false alarm" if self.identical else "change called"
        lines = [f"{self.comparisons} comparisons on {self.devices}"]
        lines.append(f"The median one took {self.median_seconds:.0f} s. Those with a {kind}:")
        lines += table(
            [[f"{self.alarms[m]} of {self.comparisons}", t] for m, t in _METHODS.items()]
        )
        rows = [
            [
                found.name,
                f"{found.detectable:.1%}" if found.detectable else "-",
                str(found.inconclusive),
                *(f"{found.slower[method]} / {found.faster[method]}" for method in _METHODS),
            ]
            for found in self.benchmarks
        ]
        warning = [] if self.trustworthy else ["That is more false alarms than chance explains."]
        return "\n".join([*lines, *table([_HEADINGS, *rows]), *warning])


def round_file(number: int, side: str) -> str:
    return f"samples/{number}-{side}.json"


def summarize_rounds(rounds: list[Measurement], identical: bool) -> Calibration:
    from scipy.stats import binom

    calls = [_calls(each) for each in rounds]
    alarms = {
        m: sum(any(v for (_, by), v in c.items() if by == m) for c in calls) for m in _METHODS
    }
    names = sorted({name for each in calls for name, _ in each})
    unlikely = binom.sf(alarms["jaxci"] - 1, len(rounds), ALPHA) < 0.05
    return Calibration(
        devices=rounds[0].head.machine["devices"],
        identical=identical,
        comparisons=len(rounds),
        median_seconds=statistics.median(each.seconds for each in rounds),
        alarms=alarms,
        benchmarks=[_sensitivity(name, rounds, calls, identical) for name in names],
        trustworthy=not (identical and unlikely),
    )


def _judged_rows(each: Measurement) -> list[Row]:
    return [
        r for r in each.comparison.rows if r.ratio and r.verdict is not BenchmarkVerdict.NOT_JUDGED
    ]


def _calls(each: Measurement) -> dict[tuple[str, str], int]:
    """What each method said of each benchmark: 1 for slower, -1 for faster and 0 for neither."""
    calls = {}
    for row in _judged_rows(each):
        base, head = each.base.benchmarks[row.name], each.head.benchmarks[row.name]
        calls[row.label, "jaxci"] = _SIGNS.get(row.verdict, 0)
        if row.metric == TIME:
            calls[row.label, "one"] = _mann_whitney(base, head, 1)
            calls[row.label, "pooled"] = _mann_whitney(base, head, row.samples)
    return calls


def _mann_whitney(base: Benchmark, head: Benchmark, processes: int) -> int:
    """The test of Google Benchmark's compare.py: two-sided, at 5% for each benchmark."""
    from scipy.stats import mannwhitneyu

    old, new = ([s for p in side.processes[:processes] for s in p.seconds] for side in (base, head))
    result = mannwhitneyu(new, old)
    if result.pvalue < ALPHA:
        return 1 if result.statistic > len(old) * len(new) / 2 else -1
    return 0


def _sensitivity(
    name: str,
    rounds: list[Measurement],
    calls: list[dict[tuple[str, str], int]],
    identical: bool,
) -> Sensitivity:
    counts = Counter((m, each.get((name, m), 0)) for each in calls for m in _METHODS)
    rows = [row for r in rounds for row in _judged_rows(r) if row.label == name]
    needed = sorted(map(_slowdown_needed, rows))[math.ceil(0.9 * len(rows)) - 1]
    return Sensitivity(
        name,
        {method: counts[method, 1] for method in _METHODS},
        {method: counts[method, -1] for method in _METHODS},
        sum(row.verdict is BenchmarkVerdict.INCONCLUSIVE for row in rows),
        needed if identical and math.isfinite(needed) else None,
    )


def _slowdown_needed(row: Row) -> float:
    """What would have had to be added to the head's times for the verdict to be slower."""
    if not (row.low and row.ratio and row.threshold):
        return math.inf
    return max(1 / row.low, (1 + row.threshold) / row.ratio) - 1
