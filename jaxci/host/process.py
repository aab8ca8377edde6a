"""Running other programs."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

from jaxci.errors import MachineError
from jaxci.standalone.linux import IGNORED_BY_PYTHON, signal_when_parent_ends
from jaxci.text import shorten

Environment = Mapping[str, str]

# Known to reap orphans. Any other process 1 gets a reaper, which does no harm if it is not needed.
_INITS = ("systemd", "init", "tini", "docker-init", "dumb-init", "catatonit")
_START_REAPER = (
    "import sys; sys.path.append(sys.argv[1]); from standalone.reaper import main; "
    "main(sys.argv[2:])"
)
REAPER = (sys.executable, "-I", "-S", "-c", _START_REAPER, str(Path(__file__).parents[1]))


class ProcessResult(NamedTuple):
    """`status` is None if the program did not start or end, and `stderr` then says why."""

    status: int | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def explain(self) -> str:
        # Some tools, nvidia-smi among them, print their errors on stdout.
        said = shorten(f"{self.stderr.strip()}\n{self.stdout.strip()}".strip(), 2000)
        if self.status is None:
            return said
        return f"exit {self.status}: {said}" if said else f"exit {self.status}"


def capture(
    command: Sequence[str | Path],
    environment: Environment,
    timeout: float | None = None,
    cwd: Path | None = None,
    stdin: str | None = None,
    outputs: tuple[IO[bytes] | int, IO[bytes] | int] = (subprocess.PIPE, subprocess.PIPE),
) -> ProcessResult:
    """Runs a program to its end. On a timeout or an interrupt, its process group is killed."""
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=outputs[0],
            stderr=outputs[1],
            encoding="utf-8",
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        return ProcessResult(None, "", f"cannot start {command[0]}: {error.strerror}")
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        return ProcessResult(None, "", f"no answer in {timeout:g} s")
    finally:
        if process.returncode is None:
            _abandon(process)
    return ProcessResult(process.returncode, stdout or "", stderr or "")


def _abandon(process: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # A process that is stuck in a driver ignores even SIGKILL.
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)


def start_piped(
    command: Sequence[str], environment: Environment, cwd: Path
) -> "subprocess.Popen[bytes]":
    """Starts a program with all its output on one pipe. It gets SIGTERM if this process dies."""
    return subprocess.Popen(
        command,
        env=environment,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # Out of the terminal's reach, so that one Ctrl-C is one interrupt.
        process_group=0,
        preexec_fn=lambda: signal_when_parent_ends(signal.SIGTERM),
    )


def reaper_command() -> tuple[str, ...]:
    """What to put before a command that starts a daemon, so that the daemon is reaped at its end.

    Process 1 of a container is often `tail` or `sleep`, which leaves a zombie. Bazel takes that
    for a server that will not stop.
    """
    with suppress(OSError):
        if Path("/proc/1/comm").read_text(errors="replace").strip() in _INITS:
            return ()
    return REAPER


def replace_process(command: Sequence[str], environment: Environment) -> NoReturn:
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        raise MachineError(
            f"Cannot run {command[0]}: {error.strerror}.", "Run `jaxci doctor`."
        ) from None
