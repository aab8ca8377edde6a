"""Spends a time budget on the benchmarks that are still undecided."""

import time
from collections.abc import Callable, Sequence

from jaxci.bench.comparison import ALPHA, BenchmarkVerdict, Rules, paired_row
from jaxci.bench.sampler import BenchmarkCase, Sampler


def sample_until_decided(
    sampler: Sampler,
    cases: Sequence[BenchmarkCase],
    rules: Rules,
    budget: float,
    report: Callable[[int, int], None],
) -> None:
    """The first pair is always whole, so that every error is found. `report` follows each pair."""
    deadline = time.monotonic() + budget
    both = [case for case in cases if len(case.sides) == 2]
    sampler.sample([case for case in cases if case.works()])
    pairs = 1
    while undecided := [case for case in both if _is_undecided(case, rules, ALPHA / len(both))]:
        report(pairs, len(undecided))
        if time.monotonic() >= deadline:
            return
        sampler.sample(undecided, deadline)
        pairs += 1


def _is_undecided(case: BenchmarkCase, rules: Rules, alpha: float) -> bool:
    if not case.works():
        return False
    base, head = case.results()
    row = paired_row(case.name, base, head, rules, alpha)
    # The wide margin is only for when time runs out before there is an interval.
    return row.verdict is BenchmarkVerdict.INCONCLUSIVE or row.low is None
