"""Decides how a failed test runs again: which regressions alone, and what without the cache."""

from collections import defaultdict

from jaxci.model import Outcome
from jaxci.results.run import Run
from jaxci.suite.backlog import Task

_ALONE_FOR_A_CAUSE = 3
# Each costs a worker what it has imported and compiled, so only the first causes go at once.
_CAUSES_AT_ONCE = 3


class Confirmations:
    """A few regressions of each cause run alone. If they all fail there, the rest run together."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._alone: defaultdict[str, list[Task]] = defaultdict(list)
        self._waiting: defaultdict[str, list[Task]] = defaultdict(list)
        self._without_cache: list[Task] = []

    def add_regression(self, task: Task, cause: str) -> tuple[Task, bool] | None:
        """The task to queue now, and whether before all others. None if it waits for `take`."""
        task = Task(task.file, task.test, alone=True)
        if len(alone := self._alone[cause]) == _ALONE_FOR_A_CAUSE:
            self._waiting[cause].append(task)
            return None
        alone.append(task)
        return task, len(alone) == 1 and len(self._alone) <= _CAUSES_AT_ONCE

    def add_failure_with_cache(self, task: Task) -> None:
        self._without_cache.append(Task(task.file, task.test))

    def take(self) -> list[Task]:
        """All that waits. Call it once every queued task has ended."""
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
