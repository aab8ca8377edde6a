"""One measure of one benchmark on both sides, its verdict, and the thresholds for that."""

from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from jaxci.bench.request import MARGIN
from jaxci.config import values
from jaxci.config.project import BenchTable
from jaxci.standalone.bench.units import duration, quantity, size

# Any other metric is one of the benchmark's own counters.
TIME, COMPILE_TIME, MEMORY = "time", "compile time", "peak memory"
OPERATIONS, RECOMPILATIONS, OUTPUTS = "operation count", "recompilations", "outputs"
LEAST_COMPILE_SECONDS = 0.1  # Below this, a compile time is mostly noise, and is not judged.
# Their names in jaxci.toml.
_MEASURES = {
    COMPILE_TIME: "compile",
    MEMORY: "memory",
    OPERATIONS: "operations",
    OUTPUTS: "outputs",
}


class BenchmarkVerdict(StrEnum):
    """Reports list rows in this order."""

    WRONG = "wrong answer"
    SLOWER = "slower"
    LARGER = "larger"
    BROKEN = "errors on head"
    FASTER = "faster"
    SMALLER = "smaller"
    INCONCLUSIVE = "inconclusive"
    ERRORS = "errors on both"
    REPAIRED = "errors on base"
    SKIPPED = "skipped"
    REMOVED = "removed"
    ADDED = "added"
    UNCHANGED = "unchanged"
    NOT_JUDGED = "not judged"  # A change that may be good or bad, as in most counters.

    @property
    def fails(self) -> bool:
        return self.name in ("WRONG", "SLOWER", "LARGER", "BROKEN")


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

    @property
    def label(self) -> str:
        return label_of(self.name, self.metric)


class Rules(NamedTuple):
    table: BenchTable = BenchTable()
    margin: float = MARGIN

    def threshold(self, name: str, metric: str = TIME) -> float:
        table, measure = self.table, _MEASURES.get(metric, "time")
        defaults = {
            "time": table.threshold,
            "compile": table.compile_threshold,
            "memory": table.memory_threshold,
            "operations": table.operations_threshold,
        }
        rules = [rule for rule in table.thresholds if rule.measure == measure]
        matching = [rule.threshold for rule in rules if fnmatchcase(name, rule.match.strip())]
        text = matching[-1] if matching else defaults.get(measure)
        return values.percentage(text.strip()) if text else 0


def label_of(name: str, metric: str) -> str:
    return name if metric == TIME else f"{name} [{metric}]"


def shown_value(metric: str, value: float) -> str:
    return {TIME: duration, COMPILE_TIME: duration, MEMORY: size}.get(metric, quantity)(value)
