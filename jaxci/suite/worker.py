"""Starts one pytest worker process, exchanges messages with it, and finds out how it ended."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from jaxci.devices.testlog import read_lease_log
from jaxci.host.clock import RunningClock
from jaxci.model import Outcome
from jaxci.standalone import launcher
from jaxci.standalone import worker as package
from jaxci.standalone.linux import is_stopped, send, signal_when_parent_ends
from jaxci.standalone.ranks.output import first_failure
from jaxci.standalone.ranks.suite_worker import CHANNEL
from jaxci.standalone.ranks.supervision import DUMP_REQUEST
from jaxci.standalone.worker import evidence
from jaxci.suite.forking import ForkedProcess, ForkServer
from jaxci.suite.messages import (
    AttemptReport,
    BackendStart,
    CacheUsed,
    Inbox,
    Message,
    NeedsFreshProcess,
    Role,
    Setup,
)
from jaxci.text import signal_name

# Loads the worker's package by its path, so that nothing is added to the tests' sys.path.
_START = """\
import importlib.util as util, sys
spec = util.spec_from_file_location("jaxci_worker", sys.argv[1])
sys.modules[spec.name] = util.module_from_spec(spec)
from jaxci_worker.main import main
main(int(sys.argv[2]), int(sys.argv[3]))
"""
DUMP_SIGNAL = DUMP_REQUEST  # The same for a worker and for the runner of its ranks.
_DUMP_SECONDS = 0.5
_STUCK_SECONDS = 10
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


class WorkerSpec(NamedTuple):
    """How to start a worker."""

    launcher: Sequence[str]
    python: str
    cwd: Path
    environment: Mapping[str, str]
    scratch: Path
    setup: Setup
    keep_hlo: bool = False
    paths: Sequence[str] = ()  # The part of the setup's arguments that is not an option.


class Worker:
    def __init__(
        self, spec: WorkerSpec, clock: RunningClock, forks: ForkServer | None = None
    ) -> None:
        self._clock = clock
        self.spawned_at = self._since = self._last_checked = clock.now()
        self.role: Role = spec.setup.role
        self.backend = spec.setup.backend
        self.has_backend = False  # Whether JAX has started it.
        self.tests_run = 0
        self.test_used_cache = False
        self.needs_fresh_process = ""  # Why it has ended, if forking was the reason.
        self.is_poisoned = False  # Whether its backend has failed, which can explain a bad exit.
        self.was_killed = False  # From outside. Known once it is closed.
        self.failed_rank = ""  # Why the rank runner ended its ranks. Known once it is closed.
        self._start_error = ""
        self._stopped_seconds = 0.0
        self._stayed_stopped = False
        self.devices: tuple[str, ...] = ()
        self.waited = self.leased_at = 0.0
        self._session = str(spec.scratch)
        self._deadline = float("inf")
        self._timeout = 0.0
        self._pid = 0  # Known once the worker has its lease.
        self._missed_deadlines = 0
        self._inbox = Inbox()
        self._tmpdir = Path(tempfile.mkdtemp(dir=spec.scratch))
        self._hlo = self._tmpdir / "hlo" if spec.keep_hlo else None
        # absltest's default is one directory for every process and user of the host.
        environment = {"TEST_TMPDIR": str(self._tmpdir), **spec.environment}
        self._output, name = tempfile.mkstemp(dir=spec.scratch)
        os.unlink(name)
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # The worker keeps emptying it.
        self.socket, theirs = socket.socketpair()
        with theirs:
            own, fds = spec._replace(environment=environment), (theirs.fileno(), self._output)
            self._process = (forks and _fork(forks, own, fds)) or _start(own, *fds)
        self._unsent = bytearray()
        coverage = spec.setup.coverage or str(self._tmpdir)
        self.send(replace(spec.setup, hlo=str(self._hlo or ""), coverage=coverage))

    @property
    def started(self) -> bool:
        return bool(self._pid)

    def send(self, message: object) -> None:
        """Never blocks: a worker that waits for its lease, or hangs, reads nothing."""
        self._unsent += msgspec.json.encode(message) + b"\n"
        self.flush()

    def send_all(self, message: object) -> None:
        """Blocks until the worker has read enough of it, or has died."""
        self.send(message)
        with suppress(OSError):
            self.socket.sendall(self._unsent)
        self._unsent.clear()

    def flush(self) -> None:
        if self._unsent:
            with suppress(OSError):  # If it has died, its socket will say so.
                del self._unsent[: self.socket.send(self._unsent, socket.MSG_DONTWAIT)]

    def receive(self) -> Iterator[Message | None]:
        """What has arrived, and then None if the worker and all its processes are gone."""
        try:
            chunk = self.socket.recv(1 << 18)
        except ConnectionResetError:
            chunk = b""
        for message in self._inbox.feed(chunk):
            if isinstance(message, BackendStart):
                self._start_error, self.has_backend = message.error, not message.error
            elif isinstance(message, CacheUsed):
                self.test_used_cache = True
            elif isinstance(message, NeedsFreshProcess):
                self.needs_fresh_process = message.reason
            else:
                yield message
        if not chunk:
            yield None
        elif self._inbox.garbled:
            self._process.kill()

    def mark_started(self, pid: int, devices: tuple[str, ...]) -> None:
        self._pid, self.devices, self.leased_at = pid, devices, time.time()
        self.waited = read_lease_log(evidence.read_output(self._output), "").waited
        self.set_timeout(self._timeout)

    def take_start_error(self) -> str:
        """Why JAX's backend did not start, if it was tried since the last call."""
        error, self._start_error = self._start_error, ""
        return error

    def set_timeout(self, seconds: float) -> None:
        """Sets the time limit for its next step. Time spent waiting for a lease does not count."""
        if not self._missed_deadlines:
            self._timeout, self._since, self._stopped_seconds = seconds, self._clock.now(), 0.0
            self._deadline = self._since + seconds if self.started else float("inf")

    @property
    def is_overdue(self) -> bool:
        return bool(self._missed_deadlines)

    def enforce_deadline(self, longest_stop: float) -> bool:
        """Dumps an overdue worker's stacks, later kills it, and returns True if it still lives.

        Time for which the worker is stopped does not count, up to `longest_stop` seconds.
        """
        now = self._clock.now()
        elapsed, self._last_checked = now - self._last_checked, now
        if self.started and not self._missed_deadlines and is_stopped(self._pid):
            self._stopped_seconds += elapsed
            self._stayed_stopped = self._stopped_seconds > longest_stop
            self._deadline = 0.0 if self._stayed_stopped else self._deadline + elapsed
        if now <= self._deadline:
            return False
        self._missed_deadlines += 1
        if (
            self._missed_deadlines > 2
        ):  # Stuck in a driver. Its launcher holds the lease until that ends.
            return True
        send(self._pid, DUMP_SIGNAL if self._missed_deadlines == 1 else signal.SIGKILL)
        self._deadline = now + (_DUMP_SECONDS if self._missed_deadlines == 1 else _STUCK_SECONDS)
        return False

    def stop(self, seconds: float) -> None:
        """Asks it to exit within `seconds`. Killing it could leave its device unusable."""
        self.set_timeout(seconds)
        if self.is_poisoned:
            for device in self.devices:
                launcher.mark(self._session, launcher.POISONED, device)
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
        if not self.started:
            self._process.kill()

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def close(self) -> AttemptReport:
        """Kills it if it still runs, and reports how it ended: passed if it exited with 0."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        status = self._process.wait()
        output = evidence.read_output(self._output)
        hlo = evidence.last_hlo(self._hlo) if self._hlo else ""
        os.close(self._output)
        self.socket.close()
        shutil.rmtree(self._tmpdir, ignore_errors=True)
        failure = read_lease_log("", output).failure
        killed_by_us = self._inbox.garbled or self._missed_deadlines
        self.was_killed = self._stayed_stopped or (
            -status in _SENT_FROM_OUTSIDE and not killed_by_us
        )
        outcome, message = (Outcome.CRASHED, failure) if failure else self._ending(status)
        self.failed_rank = first_failure(output)
        if outcome is Outcome.CRASHED and not failure:
            message = self.failed_rank or message
        seconds = self._clock.now() - self._since
        return AttemptReport(outcome, message, output=output, hlo=hlo, seconds=seconds)

    def _ending(self, status: int) -> tuple[Outcome, str]:
        if self._inbox.garbled:
            return Outcome.CRASHED, "wrote to a file descriptor that belongs to jaxci"
        if self._stayed_stopped:
            return Outcome.TIMED_OUT, f"stayed suspended for {self._stopped_seconds:.0f} s"
        if self._missed_deadlines:
            return Outcome.TIMED_OUT, f"stopped after {self._timeout:g} s"
        if status == -signal.SIGKILL:
            return Outcome.CRASHED, "killed by SIGKILL, as when the host runs out of memory"
        if status < 0:
            return Outcome.CRASHED, f"killed by {signal_name(-status)}"
        return Outcome.CRASHED if status else Outcome.PASSED, f"exited with status {status}"


def _fork(forks: ForkServer, spec: WorkerSpec, fds: Sequence[int]) -> ForkedProcess | None:
    request = {
        "session": str(spec.scratch),
        "cwd": str(spec.cwd),
        "environment": dict(spec.environment),
        "variables": spec.setup.variables,
        "command": _command(spec),  # For a lease under which the fork server's jax will not do.
    }
    return forks.fork(request, fds)


def _command(spec: WorkerSpec) -> list[str]:
    return [spec.python, "-u", "-c", _START, package.__file__]


def _start(spec: WorkerSpec, channel: int, output: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [*spec.launcher, *_command(spec), str(channel), str(DUMP_SIGNAL)],
        env={**spec.environment, CHANNEL: str(channel)},
        cwd=spec.cwd,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[channel],
        start_new_session=True,
        preexec_fn=lambda: signal_when_parent_ends(signal.SIGKILL),
    )
