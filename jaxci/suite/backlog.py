"""Schedules a suite's tasks: decides which one each worker gets next."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxci.model import Interference
from jaxci.suite.messages import File, Role

_UNKNOWN_SECONDS = 0.01
# A test is long if it is this share of one worker's work. Shorter ones keep their order, which
# spares fixtures and compilations, and cannot leave the other workers idle for long.
_LONG_SHARE = 0.02
_LONG_SECONDS = 0.1


class Task(NamedTuple):
    """Runs `test`. Without a test it collects `file`, and without a file it does its `role`."""

    file: File | None = None
    test: str = ""
    alone: bool = False  # In a fresh process that does nothing else.
    role: Role = Role.TESTS
    after: tuple[File, ...] | None = None  # If set, a fresh process imports just these first.
    interferences: tuple[Interference, ...] = ()  # Why earlier tries did not count.
    until_computation: bool = False
    with_cache: bool = False  # The compilation cache.


class Forecast(NamedTuple):
    """From the last run: how long each test took, which ended their worker, and which failed."""

    seconds: Mapping[str, float] = {}
    fatal: Collection[str] = ()
    failed: Collection[str] = ()
    red: Collection[str] = ()  # Those of them that failed the run.
    changed_files: Collection[str] = ()

    def cost(self, ids: Iterable[str]) -> float:
        return sum(self.seconds.get(id, _UNKNOWN_SECONDS) for id in ids)


class _Batch(NamedTuple):
    file: File
    tests: deque[str]


class Backlog:
    """The tasks that are left. Each slot runs a batch of one file's tests, then takes another.

    When no batch is left, a slot takes the second half of the longest one that is in progress.
    """

    def __init__(self, tasks: Iterable[Task] = (), with_cache: bool = False) -> None:
        """`with_cache` is for the tests that are added in batches."""
        self._with_cache = with_cache
        self._first = deque(tasks)
        self._unclaimed: list[_Batch] = []  # The longest is last.
        self._claimed: dict[int, _Batch] = {}
        self._last: deque[Task] = deque()
        self._may_split = True

    def __len__(self) -> int:
        batches = [*self._unclaimed, *self._claimed.values()]
        return len(self._first) + len(self._last) + sum(len(b.tests) for b in batches)

    def add_tests(
        self, tests: Mapping[File, Sequence[str]], forecast: Forecast, slots: int
    ) -> None:
        """The likeliest to fail go first: those that made the last run red, and changed files'.

        Then come those that crashed, while a new worker loses the least, and then the long ones.
        """
        seconds, fatal, cost = forecast.seconds, forecast.fatal, forecast.cost
        threshold = max(_LONG_SECONDS, _LONG_SHARE * sum(map(cost, tests.values())) / slots)
        early = {id for id, value in seconds.items() if value >= threshold}.union(fatal)
        changed = {file for file in tests if file.id in forecast.changed_files}
        if 2 * len(changed) > len(tests):  # As after an upgrade, when that says nothing.
            changed.clear()
        red, suspect, slow = [], [], []
        for file, ids in tests.items():
            rest: deque[str] = deque()
            for id in ids:
                if id in forecast.red:
                    red.append((file, id))
                elif file in changed:
                    suspect.append((file, id))
                elif id in early:
                    slow.append((file, id))
                else:
                    rest.append(id)
            self._unclaimed += [_Batch(file, rest)] if rest else []
        slow.sort(key=lambda each: (each[1] not in fatal, -cost([each[1]])))
        self._first += (
            Task(*each, with_cache=self._with_cache) for each in (*red, *suspect, *slow)
        )
        self._sort(forecast)

    def add_whole_files(self, tests: Mapping[File, Sequence[str]], forecast: Forecast) -> None:
        """For tests that build on those before them in their file."""
        self._may_split = False
        self._unclaimed += [_Batch(file, deque(ids)) for file, ids in tests.items()]
        self._sort(forecast)

    def _sort(self, forecast: Forecast) -> None:
        self._unclaimed.reverse()  # Batches of equal cost keep their order.
        self._unclaimed.sort(key=lambda batch: forecast.cost(batch.tests))

    def append(self, task: Task) -> None:
        self._last.append(task)

    def put_back(self, task: Task) -> None:
        self._first.appendleft(task)

    def clear(self) -> None:
        for tasks in (self._first, self._unclaimed, self._claimed, self._last):
            tasks.clear()

    def take(self, slot: int, collected: Collection[File] = ()) -> Task | None:
        if self._first:
            return self._first.popleft()
        batch = self._claimed.get(slot)
        if not (batch and batch.tests):
            # Whole tasks before half a batch, which costs one more import of its file.
            if self._last and not self._unclaimed:
                return self._last.popleft()
            if not (batch := self._claim(collected) or self._split()):
                return None
            self._claimed[slot] = batch
        return Task(batch.file, batch.tests.popleft(), with_cache=self._with_cache)

    def _claim(self, collected: Collection[File]) -> _Batch | None:
        for index in reversed(range(len(self._unclaimed))):
            if self._unclaimed[index].file in collected:
                return self._unclaimed.pop(index)
        return self._unclaimed.pop() if self._unclaimed else None

    def _split(self) -> _Batch | None:
        longest = max(self._claimed.values(), key=lambda batch: len(batch.tests), default=None)
        if not (self._may_split and longest and longest.tests):
            return None
        half = [longest.tests.pop() for _ in range((len(longest.tests) + 1) // 2)]
        return _Batch(longest.file, deque(reversed(half)))
