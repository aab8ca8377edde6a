"""Hands tasks to pytest workers and enforces their timeouts."""

import selectors
from collections.abc import Collection
from typing import Protocol

from msgspec.structs import replace

from jaxci.host.clock import RunningClock
from jaxci.suite.backlog import Task
from jaxci.suite.forking import ForkServer
from jaxci.suite.listings import Listings
from jaxci.suite.messages import AttemptReport, File, JaxImported, Loaded, Message, Role
from jaxci.suite.slot import TaskSource, Timeouts, WorkerSlot
from jaxci.suite.worker import Worker, WorkerSpec

_TICK_SECONDS = 0.05
# A worker that has not started by then is waiting for a lease.
_START_SECONDS = 1.0
_INTERRUPT_SECONDS = 3.0


class PoolMonitor(Protocol):
    def tick(self, waiting: bool) -> None:
        """Called often. `waiting` says that no worker has a lease yet."""

    def observed(self, message: JaxImported | Loaded) -> None:
        """What a worker for tests has loaded."""

    def session_ended(self, worker: Worker, ending: AttemptReport) -> None:
        """A worker for tests has ended outside any task."""

    def session_lost(self) -> None:
        """A worker that ran tests has died in a task, so pytest's last hooks did not run."""


class WorkerPool:
    def __init__(
        self,
        spec: WorkerSpec,
        size: int,
        timeouts: Timeouts,
        monitor: PoolMonitor,
        solitary: Collection[File] = (),
        listings: Listings | None = None,
        forks: ForkServer | None = None,
    ) -> None:
        self._forks = forks
        self.size = size
        self._spec = spec
        self._timeouts = timeouts
        self._monitor = monitor
        self._slots = [
            WorkerSlot(n, timeouts, solitary, listings, self._spawn) for n in range(size)
        ]
        self._workers: set[Worker] = set()
        self._selector = selectors.DefaultSelector()
        self._clock = RunningClock()
        self._next_tick = 0.0
        self._is_aborted = False

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_aborted = error is not None
        try:
            for slot in self._slots:
                if error and slot.worker and slot.task:
                    slot.worker.interrupt()
                slot.release_worker()
            if error:
                for worker in self._workers:
                    worker.set_timeout(_INTERRUPT_SECONDS)
            while self._workers:
                self._wait(None)
        finally:
            for worker in self._workers:
                worker.close()
            self._selector.close()

    def work(self, source: TaskSource) -> None:
        """Runs the source's backlog to its end. The workers stay alive for the next call."""
        while True:
            for slot in self._slots:
                slot.take_task(source)
            if not any(slot.task for slot in self._slots):
                return
            self._wait(source)

    def replace_workers(self) -> None:
        """Later tasks go to new processes, in which nothing has run."""
        for slot in self._slots:
            slot.release_worker()

    def _spawn(self, task: Task) -> Worker:
        setup = replace(self._spec.setup, role=task.role)
        if task.role is Role.CONTROL:
            setup = replace(setup, arguments=list(self._spec.paths), typed=[], coverage="")
        # A smoke test must not depend on anything that was loaded before the backend failed.
        may_fork = self._forks and self._forks.may_fork_for(task.file)
        forks = self._forks if may_fork and task.role is not Role.SMOKE_TEST else None
        worker = Worker(self._spec._replace(setup=setup), self._clock, forks)
        self._workers.add(worker)
        self._selector.register(worker.socket, selectors.EVENT_READ, worker)
        return worker

    def _wait(self, source: TaskSource | None) -> None:
        gone = []
        for key, _ in self._selector.select(_TICK_SECONDS):
            for message in key.data.receive():
                if message is None:
                    gone.append(key.data)
                else:
                    self._deliver(source, key.data, message)
        if (now := self._clock.now()) >= self._next_tick:
            self._next_tick = now + _TICK_SECONDS
            running = self._workers.difference(gone)
            gone += [w for w in running if w.enforce_deadline(longest_stop=self._timeouts.start)]
            self._tick(now)
        for worker in gone:
            self._remove(source, worker)

    def _deliver(self, source: TaskSource | None, worker: Worker, message: Message) -> None:
        if isinstance(message, (JaxImported, Loaded)):
            if worker.role is Role.TESTS:
                self._monitor.observed(message)
        elif source and (slot := self._slot_of(worker)):
            slot.handle_message(source, message)

    def _remove(self, source: TaskSource | None, worker: Worker) -> None:
        self._selector.unregister(worker.socket)
        self._workers.remove(worker)
        ending, slot = worker.close(), self._slot_of(worker)
        if worker.needs_fresh_process and self._forks:
            self._forks.avoid(
                slot.task.file if slot and slot.task else None, worker.needs_fresh_process
            )
            if worker.tests_run:
                self._monitor.session_lost()
        elif worker.started and worker.role is Role.TESTS and not self._is_aborted:
            if not (slot and slot.task):
                self._monitor.session_ended(worker, ending)
            elif worker.tests_run or slot.task.test:
                self._monitor.session_lost()
        if source and slot:
            slot.handle_exit(source, ending)

    def _slot_of(self, worker: Worker) -> WorkerSlot | None:
        return next((slot for slot in self._slots if slot.worker is worker), None)

    def _tick(self, now: float) -> None:
        waiting = [
            w for w in self._workers if not w.started and now - w.spawned_at > _START_SECONDS
        ]
        for worker in self._workers:
            worker.flush()
        for slot in self._slots:
            if waiting and not slot.task:  # Its lease may be what the other is waiting for.
                slot.release_worker()
        self._monitor.tick(bool(waiting) and len(waiting) == len(self._workers))
