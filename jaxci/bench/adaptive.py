"""Measures both sides of a comparison, spending a time budget on the undecided benchmarks."""

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from jaxci.bench.calibration import Measurement
from jaxci.bench.comparison import Comparison, compare
from jaxci.bench.inspecting import inspect_cases
from jaxci.bench.program import ProgramHost
from jaxci.bench.request import BUDGET
from jaxci.bench.rows import BenchmarkVerdict, Row, Rules
from jaxci.bench.sampler import BenchmarkCase, SampledSide, Sampler
from jaxci.bench.samples import Samples
from jaxci.bench.session import BenchSession
from jaxci.bench.sides import BuiltSide
from jaxci.config import values
from jaxci.host.listener import notify
from jaxci.text import plural

_SECONDS_BETWEEN_NOTICES = 10
_VISITS = 12  # How often one pair of processes may set a benchmark up and time it.


def measure_sides(
    session: BenchSession,
    host: ProgramHost,
    base: BuiltSide,
    head: BuiltSide,
    budget: float | None,
    inspects: bool = True,
) -> Measurement:
    started, pairing = time.monotonic(), os.urandom(8).hex()
    rules = Rules(session.config.project.bench)
    old, new = (_side_to_sample(side, session.blank_samples(), pairing) for side in (base, head))
    sampler = Sampler([old, new], host)
    cases = sampler.discover(values.pattern(session.request.filter))
    so_far = partial(compare, old.samples, new.samples, rules)
    _sample_until_decided(sampler, cases, so_far, started + (budget or BUDGET))
    if inspects:
        slower = {row.name for row in so_far().rows if row.verdict.fails}
        inspect_cases(cases, [old, new], host, profiled=slower)
    comparison = so_far()
    comparison.notes += _busy_cores_note(sampler.core_counts)
    has_files = any(title.endswith(".py") for title in head.built.programs)
    if has_files and base.source != head.source:
        comparison.notes.append(head.imports.note())
    return Measurement(old.samples, new.samples, comparison, time.monotonic() - started)


def _side_to_sample(side: BuiltSide, samples: Samples, pairing: str) -> SampledSide:
    samples.commit, samples.dirty = side.source.commit, bool(side.source.changes)
    samples.committed, samples.pairing = side.committed, pairing
    samples.software |= side.built.software
    return SampledSide(side.name, side.built.programs, samples, set())


def _sample_until_decided(
    sampler: Sampler,
    cases: Sequence[BenchmarkCase],
    so_far: Callable[[], Comparison],
    deadline: float,
) -> None:
    notified, pairs = time.monotonic(), 1
    # The first pair of processes ignores the deadline, so that every error is found.
    sampler.sample([case for case in cases if case.works()])
    while names := {row.name for row in so_far().rows if _is_undecided(row)}:
        if time.monotonic() > notified + _SECONDS_BETWEEN_NOTICES:
            notified = time.monotonic()
            notify(f"{plural(pairs, 'pair')} of processes so far; {len(names)} undecided")
        if time.monotonic() >= deadline:
            return
        sampler.sample([case for case in cases if case.name in names], deadline, _VISITS)
        pairs += 1


def _is_undecided(row: Row) -> bool:
    if not row.samples or row.verdict is BenchmarkVerdict.NOT_JUDGED:
        return False
    # A verdict without an interval rests on the wide margin, so measure on while there is time.
    return row.verdict is BenchmarkVerdict.INCONCLUSIVE or row.low is None


def _busy_cores_note(counts: Counter[int]) -> list[str]:
    cores = len(os.sched_getaffinity(0))
    if 2 * counts[cores] >= counts.total():
        return []
    usual = counts.most_common(1)[0][0]
    return [
        f"Other programs kept cores busy, so both sides mostly ran on {usual} "
        f"of {cores}. A change in how well they use more cores would not show."
    ]
