"""One slot of the worker pool: runs one task at a time, and replaces its worker as needed."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from jaxci.errors import MachineError
from jaxci.model import Interference, Outcome
from jaxci.suite import messages
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.listings import Listings, varying_tests
from jaxci.suite.messages import AttemptReport, File, Role
from jaxci.suite.worker import Worker
from jaxci.text import shorten

# How often a task is retried after each kind of interference, before its outcome counts.
_RETRIES = {Interference.KILLED: 1, Interference.BACKEND: 2}
_INNERMOST_FRAME = re.compile(r'^Current thread .*\n  File "(.*)"', re.MULTILINE)


class Timeouts(NamedTuple):
    test: float
    start: float  # To start pytest, or to import a file.
    exit: float


class AttemptContext(NamedTuple):
    """The state of the worker process when a task ended."""

    devices: tuple[str, ...]
    waited: float
    leased_at: float = 0.0
    backend: str | None = None
    device_count: int | None = None
    fresh: bool = True  # Whether no other test had run in the process.
    healthy: bool = True
    killed: bool = False  # From outside.
    used_cache: bool = False  # Whether the test looked a program up in the compilation cache.
    excuse: Interference | None = None  # Why it is not the task's fault.


class TaskSource(Protocol):
    backlog: Backlog

    def listed(self, file: File) -> list[str]:
        """The tests that the file ought to have."""

    def answered(self, task: Task, answer: messages.Answer) -> None: ...

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        """Receives a test's result. For any other task, it is how the worker died."""


class _Ending(NamedTuple):
    task: Task
    report: AttemptReport
    context: AttemptContext
    start_error: str = ""  # Why the worker's backend did not start.


class WorkerSlot:
    def __init__(
        self,
        number: int,
        timeouts: Timeouts,
        solitary: Collection[File],
        listings: Listings | None,
        spawn: Callable[[Task], Worker],
    ) -> None:
        self._number = number
        self._timeouts = timeouts
        self._solitary = solitary  # Files that share a process with no other.
        self._listings = listings
        self._spawn = spawn
        self.worker: Worker | None = None
        self.task: Task | None = None
        self._next: Task | None = None
        self._files: list[File] = []  # What the worker has imported, in order.
        self._is_reserved = False  # Whether the worker has a task that runs alone.
        self._failure: AttemptReport | None = None
        self._awaiting_smoke_test: _Ending | None = None

    def take_task(self, source: TaskSource) -> None:
        while not self.task and (task := source.backlog.take(self._number, self._files)):
            self._start(source, task)

    def _start(self, source: TaskSource, task: Task) -> None:
        if not self._can_reuse_worker(task):
            self.release_worker()
        self.worker = self.worker or self._spawn(task)
        self.task = task
        self._send_next_step(source, task)
        self._start_clock()

    def release_worker(self) -> None:
        if self.worker:
            self.worker.stop(self._timeouts.exit)
        self.worker, self._files, self._is_reserved = None, [], False

    def _can_reuse_worker(self, task: Task) -> bool:
        """Whether the current worker may run the task."""
        if task.alone or self._is_reserved:
            return False
        if task.file in self._files:
            return bool(task.test)  # pytest cannot collect a file twice.
        needs_new_process = task.after is not None or any(
            file in self._solitary for file in (task.file, *self._files)
        )
        return not (needs_new_process and self._files)

    def _to_import(self, task: Task) -> File | None:
        """The next file that the worker needs for the task."""
        if task.file in self._files:
            return None
        return next((file for file in task.after or () if file not in self._files), task.file)

    def _send_next_step(self, source: TaskSource, task: Task) -> None:
        assert self.worker
        self._is_reserved |= task.alone
        if not task.file:
            self.worker.send(messages.Discover())
        elif file := self._to_import(task):
            self.worker.send(messages.Collect(file, [] if task.test else source.listed(file)))
        else:
            self.worker.send(messages.RunTest(task.test, task.until_computation, task.with_cache))

    def _is_testing(self) -> bool:
        return self.task is not None and self.task.file in self._files

    def _start_clock(self) -> None:
        assert self.worker
        self.worker.set_timeout(self._timeouts.test if self._is_testing() else self._timeouts.start)

    def handle_message(self, source: TaskSource, message: messages.Message) -> None:
        assert self.worker
        if isinstance(message, messages.Started):
            self.worker.mark_started(message.pid, message.devices)
        elif self.worker.is_overdue or not self.task:
            return
        elif isinstance(message, messages.Next):
            self._send_next_task(source)
        elif isinstance(message, messages.Failing):
            self._failure = message.report
            self.worker.set_timeout(self._timeouts.start)
        elif isinstance(message, messages.Finished):
            self._finished(source, self.task, message)
        elif isinstance(message, messages.Collected):
            self._collected(source, self.task, message)
        elif isinstance(message, messages.Backend) and self._awaiting_smoke_test:
            wanted = self.worker.backend
            fell_back = f"JAX chose {message.name}" if wanted not in ("", message.name) else ""
            self._end_task()
            self._smoke_test_finished(source, message.error or fell_back)
        elif isinstance(message, messages.Answer):
            source.answered(self._end_task(), message)

    def _end_task(self) -> Task:
        assert self.task
        assert self.worker
        task, self.task, self._failure = self.task, None, None
        self.worker.set_timeout(float("inf"))
        return task

    def _send_next_task(self, source: TaskSource) -> None:
        assert self.worker
        task = None if self._is_reserved else source.backlog.take(self._number, self._files)
        if task and self._can_reuse_worker(task):
            self._next = task
            self._send_next_step(source, task)
            return
        if task:
            source.backlog.put_back(task)
        self.worker.send(None)

    def _finished(self, source: TaskSource, task: Task, end: messages.Finished) -> None:
        report, worker = end.report or self._failure, self.worker
        assert report
        assert worker
        context = self._context()._replace(
            backend=end.backend, device_count=end.device_count, healthy=end.healthy
        )
        # A test that passes may have made the start fail on purpose.
        error = worker.take_start_error()
        start_error = "" if report.outcome is Outcome.PASSED else error
        worker.tests_run += 1
        worker.test_used_cache = False
        worker.is_poisoned = bool(start_error) or not end.healthy
        self._end_task()
        if end.leaving or start_error:
            self._requeue_next(source)
            self.release_worker()
        elif self._next:
            self.task, self._next = self._next, None
            self._start_clock()
        self._conclude(source, _Ending(task, report, context, start_error))

    def _collected(self, source: TaskSource, task: Task, found: messages.Collected) -> None:
        file, worker = self._to_import(task), self.worker
        assert file
        assert worker
        start_error = worker.take_start_error()
        if start_error and _may_retry(task, Interference.BACKEND):
            report = found.trouble or AttemptReport(Outcome.ERRORED, start_error)
            ending = _Ending(self._end_task(), report, self._context(), start_error)
            worker.is_poisoned = True
            self.release_worker()
            self._conclude(source, ending)
        elif file != task.file or self._agrees_with_listing(source, task, found):
            self._files.append(file)
            if task.test:
                self._send_next_step(source, task)
                self._start_clock()
            else:
                source.answered(self._end_task(), found)

    def _agrees_with_listing(
        self, source: TaskSource, task: Task, found: messages.Collected
    ) -> bool:
        """Whether the worker may use what it collected. If not, this ends or requeues the task."""
        assert task.file
        assert self.worker
        listings = self._listings if task.role is Role.TESTS else None
        if found.trouble and found.trouble.outcome.is_failure and self._files and not task.after:
            source.backlog.put_back(self._end_task())  # The files before it may be to blame.
            self.release_worker()
            return False
        if listings is None:
            return True
        listing = listings.first(task.file, found, tuple(self._files))
        if not (difference := listings.difference(listing, found)):
            return True
        is_replica = tuple(self._files) == listing.after and not self.worker.tests_run
        if is_replica and not found.trouble and listing.tests:
            if listings.allows_variation:
                return True
            raise varying_tests(difference)
        context = self._context()
        self._end_task()
        self.release_worker()
        if task.test and is_replica and found.trouble:
            source.reported(task, found.trouble, context)
        elif task.test:
            source.backlog.put_back(task._replace(after=listing.after))
        return False

    def handle_exit(self, source: TaskSource, ending: AttemptReport) -> None:
        """Reports the dead worker's task as crashed, unless the machine may be at fault."""
        task, failure, worker = self.task, self._failure, self.worker
        assert worker
        context = self._context()._replace(killed=worker.was_killed)
        testing = self._is_testing()
        died_importing = task and self._files and not testing and not task.after
        self._requeue_next(source)
        self.worker, self.task, self._failure = None, None, None
        self.release_worker()
        if not task:
            return
        if self._awaiting_smoke_test:
            self._smoke_test_finished(source, f"{ending.message}\n{ending.output}")
        elif worker.needs_fresh_process:
            source.backlog.put_back(task)
        elif died_importing:  # The files before it may be to blame.
            source.backlog.put_back(task._replace(alone=task.alone or not task.test))
        elif failure:  # It did not survive the check of its backend.
            self._conclude(source, _Ending(task, failure, context._replace(healthy=False)))
        else:
            outcome = Outcome.CRASHED if ending.outcome is Outcome.PASSED else ending.outcome
            report = replace(ending, outcome=outcome, seconds=ending.seconds if testing else 0.0)
            context = context._replace(backend=worker.backend if worker.has_backend else None)
            self._conclude(source, _Ending(task, report, context, worker.take_start_error()))

    def _conclude(self, source: TaskSource, ending: _Ending) -> None:
        """Reports a task's end, after a smoke test if the backend itself may be broken."""
        task, _, context, _ = ending
        if context.killed and _may_retry(task, Interference.KILLED):
            self._report(source, ending, Interference.KILLED)
        elif task.role is not Role.SMOKE_TEST and _backend_may_be_broken(ending):
            self._awaiting_smoke_test = ending
            self._start(source, Task(alone=True, role=Role.SMOKE_TEST))
        else:
            self._report(source, ending, None)

    def _smoke_test_finished(self, source: TaskSource, smoke_error: str) -> None:
        ending, self._awaiting_smoke_test = self._awaiting_smoke_test, None
        assert ending
        self.release_worker()
        task = ending.task
        if not smoke_error:
            again = ending.start_error and _may_retry(task, Interference.BACKEND)
            self._report(source, ending, Interference.BACKEND if again else None)
            return
        # A test that crashed on a backend which had started may be what broke it.
        is_suspect = task.test and ending.report.outcome.is_fatal and not ending.start_error
        self._report(source, ending, None if is_suspect else Interference.BACKEND)
        raise MachineError(
            "The backend passed its smoke test when the run began, and fails it now"
            + (f", after {task.test}: " if task.test else ": ")
            + shorten(smoke_error.strip(), 3000),
            "Repair or reset the device, and go on with --resume.",
        )

    def _report(self, source: TaskSource, ending: _Ending, reason: Interference | None) -> None:
        task = ending.task
        if reason:
            task = task._replace(interferences=(*task.interferences, reason))
        if reason and not (task.test and ending.context.devices):
            source.backlog.put_back(task)
        else:
            source.reported(task, ending.report, ending.context._replace(excuse=reason))

    def _requeue_next(self, source: TaskSource) -> None:
        if self._next:
            source.backlog.put_back(self._next)
        self._next = None

    def _context(self) -> AttemptContext:
        assert self.worker
        worker, fresh = self.worker, not self.worker.tests_run
        waited = worker.waited if fresh else 0
        return AttemptContext(
            worker.devices, waited, worker.leased_at, fresh=fresh, used_cache=worker.test_used_cache
        )


def _may_retry(task: Task, interference: Interference) -> bool:
    return task.interferences.count(interference) < _RETRIES[interference]


def _backend_may_be_broken(ending: _Ending) -> bool:
    """Whether the backend did not start, or failed in a process that no test had touched."""
    if ending.start_error or not ending.context.fresh:
        return bool(ending.start_error)
    if not ending.report.outcome.is_fatal:
        return not ending.context.healthy
    frame = _INNERMOST_FRAME.search(ending.report.output)
    return bool(ending.context.backend) and (not frame or "/jax/_src/" in frame[1])
