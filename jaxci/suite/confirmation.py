"""Decides how a failed test runs again: which regressions alone, and what without the cache."""

from collections import defaultdict

from jaxci.model import Outcome
from jaxci.results.run import Run
from jaxci.suite.backlog import Task
from jaxci.suite.messages import AttemptReport
from jaxci.suite.slot import AttemptContext

_ALONE_FOR_A_CAUSE = 3
# Confirming one costs a worker all that it has imported, so only the first few causes go ahead of
# the other tests, and only if those do not end soon anyway.
_URGENT_CAUSES = 3
_URGENT_SECONDS = 3.0
# Whether each further try of a test that failed with the cache has it. One that fails half the time
# by chance follows this pattern once in 64 times.
_CACHE_IN_TRIES = (False, True, True, False, False, True)


class CacheTrial:
    """Finds out whether the compilation cache is why a test failed.

    It is only if the test works each time without the cache, and fails each time with it. One
    retry would turn a run with a flaky test green, which is red without a cache.
    """

    def __init__(self) -> None:
        self._tries = 0
        self.is_refuted = False
        self.without_cache: tuple[AttemptReport, AttemptContext] | None = None

    def next_task(self, task: Task, report: AttemptReport, context: AttemptContext) -> Task | None:
        """Takes the end of a try. None means that the trial is over."""
        if context.excuse:  # It was killed, or its backend did not start.
            return task
        self._tries += 1
        self.is_refuted = report.outcome.is_failure != task.with_cache
        if not self.is_refuted:
            self.without_cache = self.without_cache or (report, context)
        if self.is_refuted or self._tries == len(_CACHE_IN_TRIES):
            return None
        return Task(task.file, task.test, alone=True, with_cache=_CACHE_IN_TRIES[self._tries])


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
