"""How likely each candidate is to be the culprit, when a test may be flaky. It does no I/O.

The model: a test fails with one probability on candidates that contain the culprit, and with a
lower one on the others. Neither is known, so Bayes' rule weighs a grid of both by all attempts.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxci.workflows.bisect.history import GOOD_END, History
from jaxci.workflows.bisect.record import Tally

# With this margin, 99 of 100 answers are right even for a test that is known to be flaky.
CERTAINTY = 0.999
# The grid of failure rates, on bad candidates and on good ones.
_ON_BAD = (1.0, 0.95, 0.9, 0.8, 0.65, 0.5, 0.35, 0.2, 0.1)
_ON_GOOD = (0.0, 0.02, 0.05, 0.1, 0.2, 0.35)


class _Rates(NamedTuple):
    on_bad: float
    on_good: float


class _Group(NamedTuple):
    """Candidates that no attempt so far tells apart."""

    members: int  # A bit set.
    containing: Tally  # All attempts on the candidates that contain these.


def _log_chance(rate: float, tally: Tally) -> float:
    chances = ((rate, tally.failed), (1 - rate, tally.passed))
    return sum(count * (math.log(p) if p else -math.inf) for p, count in chances if count)


def _prior(rates: _Rates, flakiness: float) -> float:
    """A test that is flaky on good candidates too is taken to be the rarer kind."""
    on_bad = 1 - flakiness if rates.on_bad == 1 else flakiness / (len(_ON_BAD) - 1)
    on_good = 1 - flakiness / 2 if rates.on_good == 0 else flakiness / 2 / (len(_ON_GOOD) - 1)
    return on_bad * on_good


class Belief:
    def __init__(self, history: History, tallies: Mapping[int, Tally], flakiness: float) -> None:
        """`flakiness` is the chance, before any attempt, that the failure is not a steady one."""
        self._history = history
        groups, everything = [_Group((2 << history.last) - 1, Tally())], Tally()
        for index, tally in tallies.items():
            everything = everything.plus(tally)
            if index != GOOD_END:
                groups = _split(groups, history.contents[index], tally)
        grid = [_Rates(bad, good) for bad in _ON_BAD for good in _ON_GOOD if good < bad / 2]
        logs = {
            (group, rates): math.log(_prior(rates, flakiness))
            + _log_chance(rates.on_bad, group.containing)
            + _log_chance(rates.on_good, _minus(everything, group.containing))
            for group in groups
            for rates in grid
        }
        top = max(logs.values())
        weights = {key: math.exp(value - top) for key, value in logs.items()}
        total = sum(w * group.members.bit_count() for (group, _), w in weights.items())
        # The chance of each single member of a group.
        self._chances = {g.members: sum(weights[g, r] for r in grid) / total for g in groups}
        self._rates = {
            r: sum(weights[g, r] * g.members.bit_count() for g in groups) / total for r in grid
        }

    def suspects(self) -> int:
        """The fewest candidates among which the culprit almost certainly is, as a bit set."""
        found, covered = 0, 0.0
        for members, chance in sorted(self._chances.items(), key=lambda item: -item[1]):
            found, covered = found | members, covered + chance * members.bit_count()
            if covered >= CERTAINTY:
                break
        return found

    def best_to_run(self, skipped: Collection[int]) -> int | None:
        """The candidate that best halves the chances, or None if none divides the suspects."""
        suspects, best, best_score = self.suspects(), None, 0.0
        likely = [(members, c) for members, c in self._chances.items() if members & suspects]
        for index, contents in enumerate(self._history.contents):
            if index in skipped or contents & suspects in (0, suspects):
                continue
            inside = sum(c * (members & contents).bit_count() for members, c in likely)
            score = min(inside, 1 - inside)
            if skipped:  # A broken build usually stays broken for some commits.
                distance = min(abs(index - other) for other in skipped)
                score *= distance / (distance + len(skipped))
            if score > best_score:
                best, best_score = index, score
        return best

    def attempts_needed(self) -> int:
        """How many attempts tell a good candidate from a bad one, most of the time."""
        if self._rates[_Rates(1, 0)] > 0.5:
            return 1
        gap = sum(chance * (r.on_bad - r.on_good) for r, chance in self._rates.items())
        return min(20, math.ceil(2.5 / gap))

    def looks_bad(self, tally: Tally) -> bool:
        """Whether these attempts are likelier on a bad candidate than on a good one."""
        on_bad = sum(c * math.exp(_log_chance(r.on_bad, tally)) for r, c in self._rates.items())
        on_good = sum(c * math.exp(_log_chance(r.on_good, tally)) for r, c in self._rates.items())
        return bool(tally.failed) and on_bad > on_good


def _split(groups: list[_Group], contents: int, tally: Tally) -> list[_Group]:
    inside = [_Group(g.members & contents, g.containing.plus(tally)) for g in groups]
    outside = [_Group(g.members & ~contents, g.containing) for g in groups]
    return [group for group in (*inside, *outside) if group.members]


def _minus(whole: Tally, part: Tally) -> Tally:
    return Tally(whole.failed - part.failed, whole.passed - part.passed)
