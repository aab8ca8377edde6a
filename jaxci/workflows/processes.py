"""Runs each step of a workflow as a process of its own, so that its crash cannot end the rest."""

import logging
import os
import selectors
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from jaxci import standalone
from jaxci.host.clock import RunningClock
from jaxci.host.files import read_ends
from jaxci.host.listener import Progress
from jaxci.host.logs import BoundedLog
from jaxci.standalone.guard import RELEASE, TERMINATE
from jaxci.text import printable, shorten
from jaxci.toolchain import shipped

TIMED_OUT = 124
_KILLED = 137
_GRACE_SECONDS = 60
_START_GUARD = (
    "import sys; sys.path.append(sys.argv[1]); from standalone.guard import main; "
    "main(int(sys.argv[2]), sys.argv[3:])"
)


def step_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Only the workflow as a whole writes to GitHub's summary and outputs."""
    return {k: v for k, v in environment.items() if k not in ("GITHUB_ACTIONS", "GITHUB_TOKEN")}


def step_command(arguments: Sequence[str]) -> list[str]:
    """The command that starts this same jaxci, with --verbose if this one has it."""
    verbose = ["--verbose"] if logging.getLogger("jaxci").level == logging.DEBUG else []
    return [*shipped.own_command(), *verbose, *arguments]


def last_error(log: Path) -> str:
    """What a jaxci that ended without a result gave as the reason, else its last line."""
    end = read_ends(log, 1 << 14)[1].strip()
    _, found, error = end.rpartition("jaxci: error: ")
    return shorten(printable(error if found else end.rpartition("\n")[2]), 1500)


class StepProcesses:
    """What a step leaves running stays for later steps, and ends if the workflow is cut short."""

    def __init__(self) -> None:
        self._steps: list[_GuardedStep] = []

    def __enter__(self) -> "StepProcesses":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for step in self._steps:
            step.close(kill=error is not None)

    def terminate(self) -> None:
        """Asks the steps that other threads are running to write their reports and end."""
        for step in self._steps:
            if step.status is None:
                step.send(TERMINATE)

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        log: Path,
        seconds: float,
    ) -> int:
        step = _GuardedStep(command, environment, cwd)
        self._steps.append(step)
        with BoundedLog(log) as file:
            try:
                step.relay(file, seconds)
            finally:
                status = step.status
                if status is None:  # It gets time to write its reports.
                    step.send(TERMINATE)
                    step.relay(file, _GRACE_SECONDS)
                    step.close(kill=True)
        return TIMED_OUT if status is None else status if status >= 0 else 128 - status


class _GuardedStep:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], cwd: Path) -> None:
        self.status: int | None = None
        self._control, theirs = socket.socketpair()
        package = os.path.dirname(os.path.dirname(standalone.__file__))
        with theirs:
            guard = [sys.executable, "-I", "-S", "-c", _START_GUARD, package, str(theirs.fileno())]
            self._guard = subprocess.Popen(
                [*guard, *command],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Out of the terminal's reach, so one Ctrl-C is one interrupt.
            )

    def relay(self, log: BoundedLog, seconds: float) -> None:
        """Copies its output until it has ended. A server may keep the pipe open after that."""
        output = self._guard.stdout
        assert output
        rest, progress, clock = b"", Progress(), RunningClock()
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            selector.register(self._control, selectors.EVENT_READ)
            while clock.now() < seconds:
                has_ended = self.status is not None
                ready = [key.fileobj for key, _ in selector.select(0 if has_ended else 0.2)]
                chunk = os.read(output.fileno(), 1 << 16) if output in ready else b""
                if has_ended and not chunk:
                    return
                if self._control in ready:
                    self.status = int(self._control.recv(64) or _KILLED)
                    selector.unregister(self._control)
                    seconds = clock.now() + 1  # Enough for what is still in the pipe.
                log.write(chunk)
                lines, _, rest = (rest[-4096:] + chunk).rpartition(b"\n")
                if lines and not log.is_full:
                    progress.line(lines.decode(errors="replace"))

    def send(self, command: bytes) -> None:
        with suppress(OSError):  # The guard goes when nothing is left to guard.
            self._control.send(command)

    def close(self, kill: bool) -> None:
        if not kill:
            self.send(RELEASE)
        self._control.close()
        with self._guard:
            self._guard.wait()
