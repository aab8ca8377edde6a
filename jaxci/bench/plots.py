"""Computes the geometry of small plots. Coordinates are percentages."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxci.bench.rows import Row

_MAX_FACTOR = 4


class Point(NamedTuple):
    x: float
    y: float
    title: str
    mark: str  # "good" or "bad" where a step leads to it.


def line(
    values: Sequence[float | None], titles: Sequence[str], marks: dict[int, str], least: float
) -> list[Point]:
    """The points of a line plot. The y axis spans at least `least`, so that noise looks flat."""
    known = [value for value in values if value is not None]
    low, high = min(known), max(known)
    middle, span = (low + high) / 2, max(high - low, least)
    return [
        Point(
            round(2 + 96 * (index / (len(values) - 1) if len(values) > 1 else 1), 1),
            round(50 - 76 * (value - middle) / span, 1),
            titles[index],
            marks.get(index, ""),
        )
        for index, value in enumerate(values)
        if value is not None
    ]


class RatioAxis:
    """A logarithmic axis with 1 in the middle, so that twice and half are equally far from it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        ends = [value for row in rows for value in (row.ratio, row.low, row.high) if value]
        centres = [abs(math.log(row.ratio)) for row in rows if row.ratio]
        widest = max((abs(math.log(value)) for value in ends), default=0)
        # One hopeless interval must not squeeze all the others into a dot.
        widest = min(widest, max(0.25, 1.5 * max(centres, default=0)))
        self._reach = min(max(1.1 * widest, 0.1), math.log(_MAX_FACTOR))
        self.ends = math.exp(-self._reach), math.exp(self._reach)

    def at(self, ratio: float) -> float:
        return round(50 + 48 * max(-1, min(1, math.log(ratio) / self._reach)), 1)
