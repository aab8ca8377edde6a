"""Runs one Bazel command, passing on its output and build events as they come."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from jaxci.bazel.events import BuildEvent, Reader
from jaxci.errors import MachineError
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.process import Environment, start_piped

_TICK_SECONDS = 0.05
# Bazel cancels at the first SIGINT, and kills its server at the third.
_SECONDS_BETWEEN_INTERRUPTS = 10


class BazelListener(Protocol):
    def output(self, line: str) -> None: ...

    def event(self, event: BuildEvent) -> None: ...

    def tick(self) -> None: ...


def run_bazel(
    command: Sequence[str],
    environment: Environment,
    cwd: Path,
    events: Path,
    listener: BazelListener,
) -> int:
    """Returns Bazel's exit status. After an interrupt, raises once Bazel has stopped.

    `events` is the path that the command gives to --build_event_json_file.
    """
    with (
        deferred_interrupts() as interrupts,
        _pipe_at(events) as pipe,
        _start(command, environment, cwd) as process,
    ):
        try:
            _pump(process, pipe, Reader(command), listener, interrupts)
        except BaseException:
            process.send_signal(signal.SIGINT)
            raise
    return process.returncode


@contextmanager
def _pipe_at(path: Path) -> Iterator[int]:
    """The events quote the whole environment, so they go through a pipe and never to disk."""
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield fd
    finally:
        path.unlink(missing_ok=True)
        os.close(fd)


def _start(
    command: Sequence[str], environment: Environment, cwd: Path
) -> "subprocess.Popen[bytes]":
    try:
        return start_piped(command, environment, cwd)
    except OSError as error:
        raise MachineError(
            f"Cannot run {command[0]}: {error.strerror}.", "Run `jaxci doctor`."
        ) from None


class _Lines:
    """A line that grows beyond `longest` bytes comes in pieces."""

    def __init__(self, fd: int, longest: int) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.ended = False
        self._longest = longest
        self._rest = bytearray()

    def available(self) -> Iterator[bytes]:
        while not self.ended:
            try:
                chunk = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                return
            self.ended = not chunk
            first, *others = chunk.split(b"\n")
            self._rest += first
            if others or len(self._rest) > self._longest or (self.ended and self._rest):
                yield bytes(self._rest)
                self._rest = bytearray(others.pop() if others else b"")
                yield from others


def _pump(
    process: "subprocess.Popen[bytes]",
    pipe: int,
    reader: Reader,
    listener: BazelListener,
    interrupts: list[int],
) -> None:
    assert process.stdout
    output, events = _Lines(process.stdout.fileno(), 1 << 16), _Lines(pipe, 1 << 30)
    forwarded, last_forwarded, done = 0, 0.0, False
    with selectors.DefaultSelector() as selector:
        selector.register(output.fd, selectors.EVENT_READ)
        selector.register(events.fd, selectors.EVENT_READ)
        while not done:
            selector.select(_TICK_SECONDS)
            if output.ended:
                process.wait()
            # Decided before reading, so that nothing written before the end is missed.
            done = process.poll() is not None
            for line in output.available():
                listener.output(line.decode(errors="replace"))
            for line in events.available():
                for event in reader.read(line):
                    listener.event(event)
            listener.tick()
            overdue = time.monotonic() - last_forwarded > _SECONDS_BETWEEN_INTERRUPTS
            if len(interrupts) > forwarded or (interrupts and overdue):
                forwarded, last_forwarded = len(interrupts), time.monotonic()
                process.send_signal(signal.SIGINT)
