"""Measures both sides of a comparison, spending a time budget on the undecided benchmarks."""

import os
import time
from collections.abc import Sequence

from jaxci.bench.calibration import Measurement
from jaxci.bench.comparison import ALPHA, BenchmarkVerdict, Rules, compare, paired_row
from jaxci.bench.program import ProgramHost
from jaxci.bench.request import BUDGET
from jaxci.bench.sampler import BenchmarkCase, SampledSide, Sampler
from jaxci.bench.samples import Samples
from jaxci.bench.session import BenchSession
from jaxci.bench.sides import BuiltSide
from jaxci.config import values
from jaxci.host.listener import notify
from jaxci.text import plural

_SECONDS_BETWEEN_NOTICES = 10


def measure_sides(
    session: BenchSession, host: ProgramHost, base: BuiltSide, head: BuiltSide, budget: float | None
) -> Measurement:
    started, pairing = time.monotonic(), os.urandom(8).hex()
    rules = Rules(session.config.project.bench)
    old, new = (_unsampled(side, session.blank_samples(), pairing) for side in (base, head))
    sampler = Sampler([old, new], host)
    cases = sampler.discover(values.pattern(session.request.filter))
    _sample_until_decided(sampler, cases, rules, started + (budget or BUDGET))
    comparison = compare(old.samples, new.samples, rules)
    has_files = any(not title.startswith(("/", "@")) for title in head.built.programs)
    if has_files and base.source != head.source:
        comparison.notes.append(head.imports.note())
    return Measurement(old.samples, new.samples, comparison, time.monotonic() - started)


def _unsampled(side: BuiltSide, samples: Samples, pairing: str) -> SampledSide:
    samples.commit, samples.dirty = side.source.commit, bool(side.source.changes)
    samples.committed, samples.pairing = side.committed, pairing
    samples.software |= side.built.software
    return SampledSide(side.name, side.built.programs, samples)


def _sample_until_decided(
    sampler: Sampler, cases: Sequence[BenchmarkCase], rules: Rules, deadline: float
) -> None:
    both, notified = [case for case in cases if len(case.sides) == 2], time.monotonic()
    # The first pair of processes ignores the deadline, so that every error is found.
    sampler.sample([case for case in cases if case.works()])
    pairs = 1
    while undecided := [case for case in both if _is_undecided(case, rules, ALPHA / len(both))]:
        if time.monotonic() > notified + _SECONDS_BETWEEN_NOTICES:
            notified = time.monotonic()
            notify(f"{plural(pairs, 'pair')} of processes so far; {len(undecided)} undecided")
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
