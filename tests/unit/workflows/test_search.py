"""The bisection's judgement, on histories whose culprit is known."""

import math
import random

import pytest

from jaxci.workflows.bisect.history import GOOD_END, Candidate, History
from jaxci.workflows.bisect.record import Over, Point, Tally
from jaxci.workflows.bisect.search import Bisector, Trial


def history_of(parents):
    history = History(Candidate(Point("good"), Over.COMMITS, "good"))
    for index, own in enumerate(parents):
        history.add(Candidate(Point(str(index)), Over.COMMITS, str(index), parents=own))
    return history


def line(length):
    return history_of([(index - 1,) for index in range(length)])


class Drawn:
    """Fails at `rates[0]` before the culprit and at `rates[1]` from it on."""

    flakiness = 0.5

    def __init__(self, history, culprit, rates=(0, 1), skipped=(), seed=0, affordable=24):
        self.history, self.culprit, self.rates, self.skipped = history, culprit, rates, skipped
        self.random, self.done = random.Random(seed), []
        self.affordable_attempts = lambda: affordable
        self.bisector = Bisector(history, self)

    def trials(self):
        return self.done

    def rate(self, index):
        return self.rates[index != GOOD_END and self.history.contents[index] >> self.culprit & 1]

    def run(self, index, attempts, steps_left):
        failed = sum(self.random.random() < self.rate(index) for _ in range(attempts))
        tally = Tally() if index in self.skipped else Tally(failed, attempts - failed)
        self.done.append(Trial(index, tally))
        return tally

    def answer(self):
        assert self.bisector.check_ends() is None
        return self.bisector.find()


@pytest.mark.parametrize("length", [1, 2, 3, 16, 37])
def test_every_culprit_of_a_clean_history_is_found_in_few_runs(length):
    for culprit in range(length):
        tester = Drawn(line(length), culprit)
        assert tester.answer()[:2] == ([culprit], True)
        assert len(tester.done) <= math.ceil(math.log2(length)) + 3
        assert {trial.candidate for trial in tester.done[-2:]} == {culprit - 1, culprit}


@pytest.mark.parametrize("culprit", range(6))
def test_a_culprit_on_either_side_of_a_merge_or_the_merge_itself(culprit):
    history = history_of([(GOOD_END,), (0,), (GOOD_END,), (2,), (1, 3), (4,)])
    assert Drawn(history, culprit).answer()[:2] == ([culprit], True)


@pytest.mark.parametrize("affordable", [1, 24])
@pytest.mark.parametrize("rates", [(0, 0.8), (0.2, 1), (0.2, 0.8), (0, 0.2)])
def test_a_flaky_test_gets_no_wrong_culprit(rates, affordable):
    named = 0
    for seed in range(10):
        tester = Drawn(line(40), seed * 4, rates, seed=seed, affordable=affordable)
        if tester.bisector.check_ends() is None:
            answer = tester.bisector.find()
            assert seed * 4 in answer.suspects
            named += answer.is_confirmed
    assert named >= 5


def test_skips_leave_a_range_only_beside_the_culprit():
    assert Drawn(line(40), 30, skipped=range(5, 28)).answer()[:2] == ([30], True)
    assert Drawn(line(40), 30, skipped=range(28, 32)).answer()[:2] == ([28, 29, 30, 31, 32], False)
    assert Drawn(line(40), 30, skipped=[29]).answer()[:2] == ([29, 30], False)


@pytest.mark.parametrize("rates", [(0, 0), (1, 1), (0.5, 0.5), (1, 0)])
def test_ends_that_do_not_differ_do_not_hold(rates):
    assert Drawn(line(8), 3, rates).bisector.check_ends()


@pytest.mark.parametrize("after", range(2, 7))
@pytest.mark.parametrize("rate", [0, 1])
def test_a_machine_that_changes_during_the_search_gets_no_commit_blamed(after, rate):
    tester = Drawn(line(64), 21)
    steady = tester.rate
    tester.rate = lambda index: rate if len(tester.done) >= after else steady(index)
    assert not tester.answer().is_confirmed
