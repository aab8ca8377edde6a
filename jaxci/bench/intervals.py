"""Confidence intervals for a log ratio. A sample is always a whole process."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# For `_betting_bound`: the fraction of capital to bet, and the distance that wins or loses it all.
_BETS = [(stake, scale) for stake in (0.5, 0.8) for scale in (0.01, 0.04, 0.16)]


class Interval(NamedTuple):
    centre: float
    low: float = -math.inf  # While there are too few samples.
    high: float = math.inf


def paired_sample(base: Sequence[float], head: Sequence[float]) -> float:
    """The log ratio of one pair of processes. Adjacent slices share drift, which cancels."""
    return statistics.median(math.log(h / b) for b, h in zip(base, head, strict=False))


def sequential(samples: Sequence[float], alpha: float) -> Interval:
    """A confidence sequence: it holds with probability 1 - alpha however often it is checked.

    It intersects two intervals. The first is quick when the noise is mild, and the second is not
    widened by the odd process that runs at half speed.
    """
    mean, radius = statistics.fmean(samples), _gaussian_radius(samples, alpha / 2)
    low = max(mean - radius, _betting_bound(samples, alpha / 4))
    high = min(mean + radius, -_betting_bound([-sample for sample in samples], alpha / 4))
    low, high = sorted((low, high))
    return Interval(min(max(statistics.median(samples), low), high), low, high)


def _gaussian_radius(samples: Sequence[float], alpha: float) -> float:
    """The mixture confidence sequence for an unknown variance, with a prior precision of 1.

    See Wang and Ramdas, "Anytime-valid t-tests and confidence sequences for Gaussian means with
    unknown variance".
    """
    total, mean = len(samples) + 1, statistics.fmean(samples)
    level = (alpha**2 / total) ** (1 / len(samples))
    if (room := level * total - 1) <= 0:
        return math.inf
    variance = statistics.fmean((sample - mean) ** 2 for sample in samples)
    return math.sqrt(variance * total * (1 - level) / room)


def _betting_bound(samples: Sequence[float], alpha: float) -> float:
    """A lower bound: the highest level at which betting on "above" gains a factor of 1/alpha.

    If the noise is symmetric about that level the bets are fair, whatever its shape, and then
    Ville's inequality gives such a win a chance of at most alpha. Random order makes it symmetric.
    """

    def wins(level: float) -> bool:
        logs = [
            sum(math.log1p(stake * max(-1, min(1, (x - level) / scale))) for x in samples)
            for stake, scale in _BETS
        ]
        return statistics.fmean(math.exp(min(value, 700)) for value in logs) >= 1 / alpha

    low, high = min(samples) - 1, max(samples)
    if not wins(low):
        return -math.inf
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if wins(middle) else (low, middle)
    return low


def unpaired(base: Sequence[float], head: Sequence[float], alpha: float) -> Interval:
    """Welch's interval for the difference of the means."""
    centre = statistics.fmean(head) - statistics.fmean(base)
    if min(len(base), len(head)) < 2:
        return Interval(centre)
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in (base, head)]
    if not (total := sum(variance for variance, _ in parts)):
        return Interval(centre, centre, centre)
    from scipy.special import stdtrit

    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in parts)
    radius = float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(total)
    return Interval(centre, centre - radius, centre + radius)
