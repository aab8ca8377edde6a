"""Estimates how long the rest of a suite's phase will take, for the progress line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta

_TESTS_BEFORE_ESTIMATE = 10


@dataclass
class _Total:
    tests: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.tests += 1
        self.seconds += seconds

    @property
    def mean(self) -> float:
        return self.seconds / (self.tests or 1)


class TimeLeft:
    """Expects a test to take what it did in the last run, or else the mean of its file so far.

    The skips with which a file starts are left out of every mean. Thousands of them can come
    first, and they say nothing about the tests that run.
    """

    def __init__(self, tests: Iterable[tuple[str, str]], last_run: Mapping[str, float]) -> None:
        """`tests` has the file and the id of each test that is still to run."""
        self._last_run = last_run
        self._known_seconds = 0.0  # Of the unfinished tests that the last run timed.
        self._unknown = Counter[str]()  # The other unfinished tests, by file.
        for file, id in tests:
            self._known_seconds += last_run.get(id, 0.0)
            self._unknown[file] += id not in last_run
        self._by_file: defaultdict[str, _Total] = defaultdict(_Total)
        self._all_files = _Total()
        self._first_end: float | None = None
        self._since_first_end = _Total()
        self._words, self._next_estimate = "running", 0.0

    def finished(self, file: str, id: str, seconds: float, is_skipped: bool, now: float) -> None:
        if id in self._last_run:
            self._known_seconds -= self._last_run[id]
        else:
            self._unknown[file] -= 1
            if (of_file := self._by_file[file]).tests or not is_skipped:
                of_file.add(seconds)
                self._all_files.add(seconds)
        if is_skipped:
            return
        if self._first_end is None:
            self._first_end = now
        else:
            self._since_first_end.add(seconds)

    def words(self, now: float) -> str:
        done = self._since_first_end
        has_enough = done.tests >= _TESTS_BEFORE_ESTIMATE and done.seconds
        if self._first_end is not None and has_enough and now >= self._next_estimate:
            self._next_estimate = now + 1  # This is called after every test.
            # This ratio covers the number of workers, and the time that they spend between tests.
            left = self._test_seconds_left() * (now - self._first_end) / done.seconds
            clock = str(timedelta(seconds=max(0, round(left))))
            self._words = f"about {clock.removeprefix('0:').removeprefix('0')} left"
        return self._words

    def _test_seconds_left(self) -> float:
        return self._known_seconds + sum(
            count * self._by_file.get(file, self._all_files).mean
            for file, count in self._unknown.items()
        )
