"""How a job tells its caller what it is doing. Jobs print nothing themselves."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

_log = logging.getLogger("jaxci")


class Counts(NamedTuple):
    """How many tests have ended, of how many, and how many of them failed."""

    done: int = 0
    total: int = 0
    failed: int = 0


class Listener:
    """Receives a job's progress. This one ignores it: override what you want to show."""

    def started(self, directory: Path) -> None:
        """The job has taken this results directory."""

    def section(self, title: str | None) -> None:
        """A part of the job begins, such as a night's step. None ends it."""

    def notice(self, message: str) -> None:
        """A sentence from jaxci, such as a warning or what it is waiting for."""

    def output(self, text: str) -> None:
        """Lines from a tool or about a test, without the last newline."""

    def status(self, text: str, counts: Counts) -> None:
        """What is going on now. It replaces the previous status."""

    def tick(self, counts: Counts) -> None:
        """Called several times a second while tests or Bazel run, for redrawing."""

    def clear_status(self) -> None:
        """The work that the status described has ended."""


# A context variable, so that jobs in different threads each reach their own listener.
_current: ContextVar[Listener] = ContextVar("listener", default=Listener())  # noqa: B039


def current_listener() -> Listener:
    return _current.get()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Sends the progress of whatever this thread does in the block to `listener`."""
    token = _current.set(listener)
    try:
        yield
    finally:
        _current.reset(token)


def notify(message: str) -> None:
    """Sends a notice to the running job's listener, and to the `jaxci` logger."""
    _log.info("%s", message)
    current_listener().notice(message)


class Progress:
    """Counts the tests of one piece of work, and passes its status on to the listener."""

    def __init__(self) -> None:
        self.done = self.total = self.failed = 0
        self._listener = current_listener()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.clear_status()

    def line(self, text: str) -> None:
        self._listener.output(text)

    def status(self, text: str, counted: bool = False) -> None:
        self._listener.status(text, self._counts() if counted else Counts())

    def tick(self) -> None:
        self._listener.tick(self._counts())

    def _counts(self) -> Counts:
        return Counts(self.done, self.total, self.failed)
