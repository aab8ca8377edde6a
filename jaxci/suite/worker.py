"""One worker process, from the harness's side."""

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
from jaxci.model import Outcome
from jaxci.standalone import worker as package
from jaxci.standalone.linux import send, signal_when_parent_ends
from jaxci.standalone.worker import evidence
from jaxci.suite.messages import Inbox, Message, Report, Setup
from jaxci.text import signal_name

# Loads the worker's package by its path, so that nothing is added to the tests' sys.path.
_START = """\
import importlib.util as util, sys
spec = util.spec_from_file_location("jaxci_worker", sys.argv[1])
sys.modules[spec.name] = util.module_from_spec(spec)
from jaxci_worker.main import main
main(int(sys.argv[2]), int(sys.argv[3]))
"""
_DUMP_SIGNAL = signal.SIGRTMIN + 4
_DUMP_SECONDS = 0.5
_STUCK_SECONDS = 10


class Recipe(NamedTuple):
    """How to start a worker."""

    launcher: Sequence[str]
    python: str
    cwd: Path
    environment: Mapping[str, str]
    scratch: Path
    setup: Setup
    keep_hlo: bool = False


class Worker:
    def __init__(self, recipe: Recipe) -> None:
        self.born = time.monotonic()
        self.devices: tuple[str, ...] = ()
        self.waited = 0.0
        self.deadline = float("inf")
        self._allowed = 0.0
        self._pid = 0  # Known once the worker has its lease.
        self._strikes = 0
        self._inbox = Inbox()
        self._home = Path(tempfile.mkdtemp(dir=recipe.scratch))
        self._hlo = self._home / "hlo" if recipe.keep_hlo else None
        # absltest's default is one directory for every process and user of the host.
        environment = {"TEST_TMPDIR": str(self._home), **recipe.environment}
        self._output, name = tempfile.mkstemp(dir=recipe.scratch)
        os.unlink(name)
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)  # The worker keeps emptying it.
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._process = _start(
                recipe._replace(environment=environment), theirs.fileno(), self._output
            )
        self._unsent = bytearray()
        self.send(replace(recipe.setup, hlo=str(self._hlo or "")))

    @property
    def started(self) -> bool:
        return bool(self._pid)

    def send(self, message: object) -> None:
        """Never blocks: a worker that waits for its lease, or hangs, reads nothing."""
        self._unsent += msgspec.json.encode(message) + b"\n"
        self.flush()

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
        yield from self._inbox.feed(chunk)
        if not chunk:
            yield None
        elif self._inbox.garbled:
            self._process.kill()

    def begin(self, pid: int, devices: tuple[str, ...]) -> None:
        self._pid, self.devices = pid, devices
        self.waited = read_lease_log(evidence.read_output(self._output), "").waited
        self.allow(self._allowed)

    def allow(self, seconds: float) -> None:
        """Sets the time for what it does next. None of it runs while it waits for a lease."""
        if not self._strikes:
            self._allowed = seconds
            self.deadline = time.monotonic() + seconds if self.started else float("inf")

    @property
    def condemned(self) -> bool:
        return bool(self._strikes)

    def strike(self) -> bool:
        """At each missed deadline: dump the stacks, kill, and at last give up. True then."""
        self._strikes += 1
        if self._strikes > 2:  # Stuck in a driver. Its keeper holds the lease until that ends.
            return True
        send(self._pid, _DUMP_SIGNAL if self._strikes == 1 else signal.SIGKILL)
        self.deadline = time.monotonic() + (_DUMP_SECONDS if self._strikes == 1 else _STUCK_SECONDS)
        return False

    def dismiss(self, seconds: float) -> None:
        """Lets it exit in good order, since a device may not survive anything less."""
        self.allow(seconds)
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
        if not self.started:
            self._process.kill()

    def interrupt(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def close(self) -> Report:
        """Ends it if need be, and says how it ended: passed if it exited with 0."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        status = self._process.wait()
        output = evidence.read_output(self._output)
        hlo = evidence.last_hlo(self._hlo) if self._hlo else ""
        os.close(self._output)
        self.socket.close()
        shutil.rmtree(self._home, ignore_errors=True)
        return Report(*self._ending(status), output=output, hlo=hlo)

    def _ending(self, status: int) -> tuple[Outcome, str]:
        if self._inbox.garbled:
            return Outcome.CRASHED, "wrote to a file descriptor that belongs to jaxci"
        if self._strikes:
            return Outcome.TIMED_OUT, f"stopped after {self._allowed:g} s"
        if status == -signal.SIGKILL:
            return Outcome.CRASHED, "killed by SIGKILL, as when the host runs out of memory"
        if status < 0:
            return Outcome.CRASHED, f"killed by {signal_name(-status)}"
        return Outcome.CRASHED if status else Outcome.PASSED, f"exited with status {status}"


def _start(recipe: Recipe, channel: int, output: int) -> "subprocess.Popen[bytes]":
    worker = [recipe.python, "-u", "-c", _START, package.__file__, str(channel), str(_DUMP_SIGNAL)]
    return subprocess.Popen(
        [*recipe.launcher, *worker],
        env=recipe.environment,
        cwd=recipe.cwd,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[channel],
        start_new_session=True,
        preexec_fn=lambda: signal_when_parent_ends(signal.SIGKILL),
    )
