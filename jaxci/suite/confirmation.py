"""Decides how a failed test runs again: which regressions alone, and what without the cache."""

from collections import defaultdict

from jaxci.model import Outcome
from jaxci.results.run import Run
from jaxci.suite.backlog import Task

_ALONE_FOR_A_CAUSE = 3
# Confirming one costs a worker all that it has imported, so only the first few causes go ahead of
# the other tests, and only if those do not end soon anyway.
_URGENT_CAUSES = 3
_URGENT_SECONDS = 3.0


class Confirmations:
    """A few regressions of each cause run alone. If they all fail there, the rest run together."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._alone: defaultdict[str, list[Task]] = defaultdict(list)
        self._waiting: defaultdict[str, list[Task]] = defaultdict(list)
        self._urgent: list[Task] = []
        self._urgent_for = 0.0
        self._alone_next: list[Task] = []
        self._without_cache: list[Task] = []

    def add_regression(self, task: Task, cause: str) -> None:
        task = Task(task.file, task.test, alone=True)
        if len(alone := self._alone[cause]) == _ALONE_FOR_A_CAUSE:
            self._waiting[cause].append(task)
            return
        alone.append(task)
        is_urgent = len(alone) == 1 and len(self._alone) <= _URGENT_CAUSES
        (self._urgent if is_urgent else self._alone_next).append(task)

    def take_urgent(self, seconds: float) -> list[Task]:
        """Call it after each test, with its duration."""
        self._urgent_for = self._urgent_for + seconds if self._urgent else 0.0
        if self._urgent_for < _URGENT_SECONDS:
            return []
        tasks, self._urgent = self._urgent, []
        return tasks

    def add_failure_with_cache(self, task: Task) -> None:
        self._without_cache.append(Task(task.file, task.test))

    def take(self) -> list[Task]:
        """The next round of tasks. Call it once every queued task has ended."""
        if tasks := self._urgent + self._alone_next:
            self._urgent, self._alone_next = [], []
            return tasks
        tasks, self._without_cache = self._without_cache, []
        for cause, waiting in self._waiting.items():
            is_confirmed = all(map(self._has_failed_alone, self._alone[cause]))
            tasks += [task._replace(alone=not is_confirmed) for task in waiting]
        self._waiting.clear()
        return tasks

    def _has_failed_alone(self, task: Task) -> bool:
        assert task.file
        result = self._run.cases(task.file.id)[task.test]
        return result.last.alone and result.outcome not in (Outcome.PASSED, Outcome.NOT_RUN)
