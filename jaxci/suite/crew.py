"""The loop that keeps every seat busy and every deadline."""

import selectors
import time
from collections.abc import Callable, Collection
from types import TracebackType
from typing import Protocol

from msgspec.structs import replace

from jaxci.model import Outcome
from jaxci.suite.messages import File, Report
from jaxci.suite.seat import Employer, Limits, Seat
from jaxci.suite.worker import Recipe, Worker

_TICK_SECONDS = 0.05
# A worker that has not started by then is waiting for a lease.
_START_SECONDS = 1.0
_INTERRUPT_SECONDS = 3.0


class Owner(Protocol):
    def tick(self, waiting: bool) -> None:
        """Called often. `waiting` says that no worker has a lease yet."""

    def bad_exit(self, ending: Report) -> None: ...


class Crew:
    def __init__(
        self, recipe: Recipe, size: int, limits: Limits, solitary: Collection[File], owner: Owner
    ) -> None:
        self.size = size
        self._recipe = recipe
        self._limits = limits
        self._owner = owner
        self._seats = [Seat(n, limits, solitary, self._hire, self._release) for n in range(size)]
        self._workers: set[Worker] = set()
        self._selector = selectors.DefaultSelector()
        self._next_tick = 0.0

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            for seat in self._seats:
                if error and seat.worker and seat.task:
                    seat.worker.interrupt()
                seat.vacate()
            if error:
                for worker in self._workers:
                    worker.allow(_INTERRUPT_SECONDS)
            while self._workers:
                self._wait(None, lambda ending: None if error else self._owner.bad_exit(ending))
        finally:
            for worker in self._workers:
                worker.close()
            self._selector.close()

    def work(self, employer: Employer) -> None:
        """Returns when the employer's backlog is done. The workers stay."""
        while True:
            for seat in self._seats:
                seat.fill(employer)
            if not any(seat.task for seat in self._seats):
                return
            self._wait(employer, self._owner.bad_exit)

    def _hire(self, alone: bool) -> Worker:
        recipe = self._recipe
        if alone:  # A verdict that is reached alone owes nothing to the cache either.
            recipe = recipe._replace(setup=replace(recipe.setup, cache=""))
        worker = Worker(recipe)
        self._workers.add(worker)
        self._selector.register(worker.socket, selectors.EVENT_READ, worker)
        return worker

    def _release(self, worker: Worker) -> None:
        worker.dismiss(self._limits.exit)

    def _wait(self, employer: Employer | None, bad_exit: Callable[[Report], None]) -> None:
        gone = []
        for key, _ in self._selector.select(_TICK_SECONDS):
            for message in key.data.receive():
                if message is None:
                    gone.append(key.data)
                elif employer and (seat := self._seat_of(key.data)):
                    seat.hear(employer, message)
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + _TICK_SECONDS
            gone += [w for w in self._workers if w not in gone and now > w.deadline and w.strike()]
            self._tick(now)
        for worker in gone:
            self._selector.unregister(worker.socket)
            self._workers.remove(worker)
            ending, seat = worker.close(), self._seat_of(worker)
            if worker.started and ending.outcome is not Outcome.PASSED and not (seat and seat.task):
                bad_exit(ending)
            if employer and seat:
                seat.lost(employer, ending)

    def _seat_of(self, worker: Worker) -> Seat | None:
        return next((seat for seat in self._seats if seat.worker is worker), None)

    def _tick(self, now: float) -> None:
        waiting = [w for w in self._workers if not w.started and now - w.born > _START_SECONDS]
        for worker in self._workers:
            worker.flush()
        for seat in self._seats:
            if waiting and not seat.task:  # Its lease may be what the other is waiting for.
                seat.vacate()
        self._owner.tick(bool(waiting) and len(waiting) == len(self._workers))
