"""Verdicts on seeded noise with drift, outliers and an offset for each process."""

import math
import random

import pytest

from jaxci.bench import intervals
from jaxci.bench.comparison import ALPHA, paired_row
from jaxci.bench.history import steps
from jaxci.bench.rows import BenchmarkVerdict, Rules
from jaxci.bench.samples import Benchmark, Process


def pair(rng, slowdown, offset):
    """The machine's speed wanders under both sides, and some slices and processes are far off."""
    levels = [rng.gauss(0, offset) + 0.6 * (rng.random() < 0.06) for _ in "ab"]
    levels[1] += math.log(slowdown)
    drift, sides = rng.gauss(0, 0.3), (Process([]), Process([]))
    for _ in range(8):
        for index in rng.sample([0, 1], 2):
            drift += rng.gauss(0.005, 0.02)
            spike = rng.expovariate(1) * (rng.random() < 0.1)
            sides[index].seconds.append(
                math.exp(drift + levels[index] + rng.gauss(0, 0.03) + spike)
            )
    return sides


def verdict(rng, slowdown=1.0, offset=0.03, pairs=36):
    """Looks again and again, as one of six benchmarks, and stops at the first decision."""
    base, head = Benchmark([]), Benchmark([])
    for count in range(1, pairs + 1):
        for side, process in zip((base, head), pair(rng, slowdown, offset), strict=True):
            side.processes.append(process)
        if count % 3 == 0:
            row = paired_row("b", base, head, Rules(), ALPHA / 6)
            if row.verdict is not BenchmarkVerdict.INCONCLUSIVE:
                break
    return row.verdict


def test_identical_sides_raise_few_alarms_however_often_they_are_looked_at():
    rng = random.Random(1)
    comparisons = [{verdict(rng) for _ in range(6)} for _ in range(40)]
    assert (
        sum(
            bool(found & {BenchmarkVerdict.SLOWER, BenchmarkVerdict.FASTER})
            for found in comparisons
        )
        <= 2
    )


@pytest.mark.parametrize(
    ("slowdown", "expected"), [(1.1, BenchmarkVerdict.SLOWER), (0.9, BenchmarkVerdict.FASTER)]
)
def test_a_tenth_is_caught_nine_times_in_ten(slowdown, expected):
    rng = random.Random(2)
    assert sum(verdict(rng, slowdown) is expected for _ in range(50)) >= 45


def test_a_certain_change_below_the_threshold_is_no_regression():
    base, head = (Benchmark([Process([t + n * 1e-5 * t**9]) for n in range(20)]) for t in (1, 1.02))
    row = paired_row("b", base, head, Rules(), ALPHA)
    assert (row.verdict, row.low > 1) == (BenchmarkVerdict.UNCHANGED, True)


def test_noise_that_hides_the_answer_is_inconclusive_and_not_unchanged():
    rng = random.Random(3)
    assert {verdict(rng, offset=0.3, pairs=12) for _ in range(10)} == {
        BenchmarkVerdict.INCONCLUSIVE
    }


def test_the_interval_holds_at_every_length_at_once():
    rng, missed = random.Random(4), 0
    for _ in range(100):
        samples = [rng.gauss(0.1, 0.05) for _ in range(30)]
        found = [intervals.sequential(samples[:n], 0.1) for n in range(1, 31, 2)]
        missed += any(not low <= 0.1 <= high for _, low, high in found)
        assert found[-1].high - found[-1].low < 0.15
    assert missed <= 10


def test_history_finds_steps_and_neither_spikes_nor_drift():
    exact = 0
    for rng in map(random.Random, range(30)):
        levels = [rng.gauss(0.002 * n, 0.015) for n in range(60)]
        levels[10] += 0.8
        levels[50:52] = [level + 0.5 for level in levels[50:52]]
        levels[-1] += 0.7  # Too recent to have lasted.
        assert list(steps(levels, 0.03)) == []
        levels[20:40] = [level + 0.2 for level in levels[20:40]]
        exact += [(at, size > 0) for at, size in steps(levels, 0.03)] == [(20, True), (40, False)]
    assert exact >= 28
