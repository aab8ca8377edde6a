"""One place for a worker: sees each task through, whatever becomes of the process."""

import time
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from jaxci.model import Outcome
from jaxci.suite import messages
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.messages import File, Report
from jaxci.suite.worker import Worker


class Limits(NamedTuple):
    test: float
    start: float  # To start pytest, or to import a file.
    exit: float


class Circumstances(NamedTuple):
    devices: tuple[str, ...]
    waited: float
    backend: str | None = None
    fresh: bool = True  # Whether no other test had run in the process.
    healthy: bool = True


class Employer(Protocol):
    backlog: Backlog

    def listed(self, file: File) -> list[str]: ...

    def answered(self, task: Task, answer: messages.Message) -> None: ...

    def reported(self, task: Task, report: Report, circumstances: Circumstances) -> None:
        """A test's result, or for another task the way its worker ended."""


class Seat:
    def __init__(
        self,
        number: int,
        limits: Limits,
        solitary: Collection[File],
        hire: Callable[[bool], Worker],
        release: Callable[[Worker], None],
    ) -> None:
        self._number = number
        self._limits = limits
        self._solitary = solitary  # Files that share a process with no other.
        self._hire = hire
        self._release = release
        self.worker: Worker | None = None
        self.task: Task | None = None
        self._next: Task | None = None
        self._files: set[File] = set()
        self._tests_run = 0
        self._spent = False
        self._failure: Report | None = None
        self._since = 0.0

    def fill(self, employer: Employer) -> None:
        while not self.task and (task := employer.backlog.take(self._number, self._files)):
            if not self._suits(task):
                self.vacate()
            self.worker = self.worker or self._hire(task.alone)
            self.task = task
            self._instruct(employer, task)
            self._start_clock()

    def vacate(self) -> None:
        if self.worker:
            self._release(self.worker)
        self.worker, self._files, self._tests_run, self._spent = None, set(), 0, False

    def _suits(self, task: Task) -> bool:
        if task.alone or self._spent:
            return False
        if task.file in self._files:
            return bool(task.test)  # pytest cannot collect a file twice.
        apart = task.file in self._solitary or any(file in self._solitary for file in self._files)
        return not (apart and self._files)

    def _instruct(self, employer: Employer, task: Task) -> None:
        assert self.worker
        self._spent |= task.alone
        if not task.file:
            self.worker.send(messages.Discover())
        elif task.file in self._files:
            self.worker.send(messages.RunTest(task.test))
        else:
            self.worker.send(
                messages.Collect(task.file, [] if task.test else employer.listed(task.file))
            )

    def _start_clock(self) -> None:
        assert self.worker
        testing = self.task is not None and self.task.file in self._files
        self.worker.allow(self._limits.test if testing else self._limits.start)
        self._since = time.monotonic()

    def hear(self, employer: Employer, message: messages.Message) -> None:
        assert self.worker
        if isinstance(message, messages.Started):
            self.worker.begin(message.pid, message.devices)
        elif self.worker.condemned or not self.task:
            return
        elif isinstance(message, messages.Next):
            self._offer_next(employer)
        elif isinstance(message, messages.Failing):
            self._failure = message.report
            self.worker.allow(self._limits.start)
        elif isinstance(message, messages.Finished):
            self._finished(employer, self.task, message)
        elif isinstance(message, messages.Collected):
            self._collected(employer, self.task, message)
        else:
            employer.answered(self._done(), message)

    def _done(self) -> Task:
        assert self.task
        assert self.worker
        task, self.task, self._failure = self.task, None, None
        self.worker.allow(float("inf"))
        return task

    def _offer_next(self, employer: Employer) -> None:
        assert self.worker
        task = None if self._spent else employer.backlog.take(self._number, self._files)
        if task and self._suits(task):
            self._next = task
            self._instruct(employer, task)
            return
        if task:
            employer.backlog.put_back(task)
        self.worker.send(None)

    def _finished(self, employer: Employer, task: Task, end: messages.Finished) -> None:
        report = end.report or self._failure
        assert report
        circumstances = self._circumstances()._replace(backend=end.backend, healthy=end.healthy)
        self._done()
        self._tests_run += 1
        if end.leaving:
            self._give_back_next(employer)
            self.vacate()
        elif self._next:
            self.task, self._next = self._next, None
            self._start_clock()
        employer.reported(task, report, circumstances)

    def _collected(self, employer: Employer, task: Task, found: messages.Collected) -> None:
        assert task.file
        failed = found.trouble is not None and found.trouble.outcome.is_failure
        lacking = task.test not in found.tests if task.test else failed
        if lacking and self._files:  # The files before it may be to blame.
            employer.backlog.put_back(self._done())
            self.vacate()
            return
        self._files.add(task.file)
        if not task.test:
            employer.answered(self._done(), found)
        elif lacking:
            reason = "another process did not collect it; test ids must not vary"
            report = found.trouble or Report(Outcome.ERRORED, reason)
            employer.reported(self._done(), report, self._circumstances())
            self.vacate()
        else:
            self._instruct(employer, task)
            self._start_clock()

    def lost(self, employer: Employer, ending: Report) -> None:
        """The worker is gone. What it was doing gets the blame."""
        task, failure, circumstances = self.task, self._failure, self._circumstances()
        testing = task is not None and task.file in self._files
        tainted = bool(self._files) and not testing
        self._give_back_next(employer)
        self.worker, self.task, self._failure = None, None, None
        self.vacate()
        if task and tainted:
            employer.backlog.put_back(task._replace(alone=not task.test))
        elif task and failure:  # It did not survive the check of its backend.
            employer.reported(task, failure, circumstances._replace(healthy=False))
        elif task:
            outcome = Outcome.CRASHED if ending.outcome is Outcome.PASSED else ending.outcome
            seconds = time.monotonic() - self._since if testing else 0.0
            employer.reported(
                task, replace(ending, outcome=outcome, seconds=seconds), circumstances
            )

    def _give_back_next(self, employer: Employer) -> None:
        if self._next:
            employer.backlog.put_back(self._next)
        self._next = None

    def _circumstances(self) -> Circumstances:
        assert self.worker
        fresh = not self._tests_run
        return Circumstances(self.worker.devices, self.worker.waited if fresh else 0, fresh=fresh)
