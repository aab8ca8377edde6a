"""The search for one test's culprit: check the ends, halve the suspects, confirm. No I/O."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jaxci.workflows.bisect.belief import Belief
from jaxci.workflows.bisect.history import GOOD_END, History
from jaxci.workflows.bisect.record import Tally

MAX_SKIPPED, MAX_STEPS = 50, 200
_MAX_CONTRADICTIONS = 4
_ATTEMPTS_AT_ENDS, _ATTEMPTS_IN_STEPS = 10, 3  # Of a quick test.
_ATTEMPTS_TO_GIVE_UP = 30
_CONFIRMATION_FACTOR = 3
_LEAST_GAP = 0.4  # Between the ends' failure rates, if both fail at times.


class Trial(NamedTuple):
    candidate: int
    tally: Tally  # Empty if the candidate did not build, or failed in another way.


class Tester(Protocol):
    """Runs one test on the candidates of a history."""

    flakiness: float  # As for `Belief`.

    def trials(self) -> Sequence[Trial]:
        """All runs so far, in order. Those for other tests may have had this one too."""

    def run(self, index: int, attempts: int, steps_left: int | None) -> Tally:
        """Runs the test anew."""

    def affordable_attempts(self) -> int:
        """How many attempts cost little more than one."""


class EndsDoNotHold(NamedTuple):
    """The test does not fail clearly more often at the bad end than at the good end."""

    good: Tally | None  # None if it was not run, since the bad end did not fail.
    bad: Tally


class Answer(NamedTuple):
    suspects: list[int]
    is_confirmed: bool = False  # If so, there is one suspect.
    note: str = ""


class Bisector:
    def __init__(self, history: History, tester: Tester) -> None:
        self._history = history
        self._tester = tester

    def check_ends(self) -> EndsDoNotHold | None:
        """Measures how often each end fails. The bad one must fail clearly more often."""
        last = self._history.last
        attempts = min(_ATTEMPTS_AT_ENDS, self._tester.affordable_attempts())
        bad = self._top_up(last, attempts)
        if bad.passed and not bad.failed:
            bad = self._top_up(last, self._attempts_to_give_up())
        if not bad.failed:
            return EndsDoNotHold(None, bad)
        good = self._top_up(GOOD_END, attempts)
        if good.failed and (good.passed or bad.passed):
            for more in (_ATTEMPTS_TO_GIVE_UP, 3 * _ATTEMPTS_TO_GIVE_UP):
                good, bad = (self._top_up(end, more) for end in (GOOD_END, last))
                if not _LEAST_GAP / 2 < bad.failure_rate - good.failure_rate < _LEAST_GAP:
                    break
        is_close = good.failed and bad.failure_rate - good.failure_rate < _LEAST_GAP
        return EndsDoNotHold(good, bad) if is_close or not good.passed else None

    def find(self) -> Answer:
        contradictions = 0
        for _ in range(MAX_STEPS):
            belief, skipped = self.belief(), self.skipped()
            suspects = _indices(belief.suspects())
            attempts = max(
                belief.attempts_needed(),
                min(_ATTEMPTS_IN_STEPS, self._tester.affordable_attempts()),
            )
            if len(suspects) > 1:
                index = belief.best_to_run(skipped)
                if index is None or len(skipped) >= MAX_SKIPPED:
                    return Answer(suspects, note="Skipped steps leave no way to tell them apart.")
                self._tester.run(index, attempts, math.ceil(math.log2(len(suspects))))
            elif answer := self._confirm(suspects[0], attempts):
                return answer
            elif (contradictions := contradictions + 1) == _MAX_CONTRADICTIONS:
                note = "Steps gave other results when run again, so the commit is not what decides."
                return Answer(list(range(self._history.last + 1)), note=note)
        return self.so_far(f"The test is too flaky to tell them apart in {MAX_STEPS} steps.")

    def so_far(self, note: str) -> Answer:
        return Answer(_indices(self.belief().suspects()), note=note)

    def tallies(self) -> dict[int, Tally]:
        tallies: dict[int, Tally] = {}
        for index, tally in self._tester.trials():
            tallies[index] = tallies.get(index, Tally()).plus(tally)
        return tallies

    def belief(self) -> Belief:
        return Belief(self._history, self.tallies(), self._tester.flakiness)

    def skipped(self) -> set[int]:
        return {index for index, tally in self._tester.trials() if not tally.total}

    def _confirm(self, culprit: int, attempts: int) -> Answer | None:
        """Runs the culprit and its parents in a row, so that the machine cannot be what differs.

        Returns None if the results cast doubt on it.
        """
        candidate = self._history[culprit]
        if candidate.is_before_good:
            note = (
                "It is older than the good end, and fails too. So the good end has a fix that a "
                "branch from there lacks: name a --good that all branches contain."
            )
            return Answer([culprit], note=note)
        wanted, recent = {culprit, *candidate.parents}, {}
        # Luck may have singled this one out, so a flaky test is confirmed by new attempts alone.
        is_flaky = any(tally.failed and tally.passed for tally in self.tallies().values())
        attempts *= _CONFIRMATION_FACTOR if is_flaky else 1
        for index, tally in () if is_flaky else reversed(self._tester.trials()):
            if index not in wanted or index in recent:
                break
            recent[index] = tally
        for index in sorted(wanted - recent.keys()):
            recent[index] = self._tester.run(index, attempts, 0)
        if untested := [index for index, tally in recent.items() if not tally.total]:
            suspects = sorted({culprit, *untested} - {GOOD_END})
            return Answer(suspects, note="It could not be run again, right beside its parent.")
        belief = self.belief()
        agree = all(belief.looks_bad(t) == (index == culprit) for index, t in recent.items())
        if agree and belief.suspects() == 1 << culprit:
            return Answer([culprit], is_confirmed=True)
        # Without new runs, the next try would judge the same ones again.
        if belief.suspects() == 1 << culprit and not is_flaky:
            for index in sorted(wanted):
                self._tester.run(index, 2 * attempts, 0)
        return None

    def _top_up(self, index: int, attempts: int) -> Tally:
        tally = self.tallies().get(index, Tally())
        if tally.total < attempts and index not in self.skipped():
            tally = tally.plus(self._tester.run(index, attempts - tally.total, None))
        return tally

    def _attempts_to_give_up(self) -> int:
        return min(_ATTEMPTS_TO_GIVE_UP, 3 * self._tester.affordable_attempts())


def _indices(members: int) -> list[int]:
    return [index for index, bit in enumerate(reversed(f"{members:b}")) if bit == "1"]
