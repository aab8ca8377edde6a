"""A job that waits for an engineer, and the shell that the engineer gets.

The job's environment goes over a Unix socket that only its user can reach, and never to disk.
"""

import json
import os
import selectors
import shlex
import signal
import socket
import stat
import struct
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.errors import MachineError, UsageError
from jaxci.host.listener import notify
from jaxci.standalone.linux import signal_when_parent_ends

_BEAT_SECONDS, _SILENT_SECONDS = 2, 60
_TERMINAL = ("TERM", "COLORTERM", "COLUMNS", "LINES")


class Job(NamedTuple):
    directory: str
    environment: Mapping[str, str]
    command: str


def _peer(connection: socket.socket) -> tuple[int, int]:
    """The user and group at the other end, as the kernel knows them."""
    _, user, group = struct.unpack(
        "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return user, group


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's path can have only about a hundred bytes."""
    fd = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{path.name}"
    finally:
        os.close(fd)


@contextmanager
def listening(parent: Path) -> Iterator[socket.socket]:
    directory = parent / f"jaxci-halt-{os.geteuid()}"
    directory.mkdir(0o700, parents=True, exist_ok=True)
    status = directory.lstat()
    if (
        status.st_uid != os.geteuid()
        or stat.S_IMODE(status.st_mode) & 0o077
        or directory.is_symlink()
    ):
        raise MachineError(
            f"{directory} is open to other users.", "Remove it, or set JAXCI_HALT_DIR."
        )
    path = directory / f"{os.getpid()}.sock"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server, _short(path) as name:
        try:
            server.bind(name)
            path.chmod(0o600)
            server.listen()
            yield server
        finally:
            path.unlink(missing_ok=True)


def wait_for_visit(server: socket.socket, job: Job, seconds: float) -> bool:
    """Returns once the last visitor has left, or nobody has come in time. Says which."""
    deadline, came = time.monotonic() + seconds, False
    heard: dict[Any, float] = {}
    with selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        while heard or (not came and time.monotonic() < deadline):
            for source in [key.fileobj for key, _ in selector.select(0.5)]:
                if source is not server:
                    heard[source] = time.monotonic() if _is_there(source) else -_SILENT_SECONDS
                elif visitor := _admit(server, job):
                    selector.register(visitor, selectors.EVENT_READ)
                    heard[visitor], came = time.monotonic(), True
            for visitor in [
                v for v, when in heard.items() if time.monotonic() - when > _SILENT_SECONDS
            ]:
                selector.unregister(visitor)
                visitor.close()
                del heard[visitor]
    return came


def _is_there(visitor: Any) -> bool:
    try:
        return bool(visitor.recv(4096))
    except OSError:
        return False


def _admit(server: socket.socket, job: Job) -> socket.socket | None:
    visitor, _ = server.accept()
    visitor.settimeout(_BEAT_SECONDS)
    # One that only looks whether the job is there says nothing, and is no visit.
    if _peer(visitor)[0] in (os.geteuid(), 0) and _is_there(visitor):
        with suppress(OSError):
            visitor.sendall(
                json.dumps(job._replace(environment=dict(job.environment))).encode() + b"\n"
            )
            notify("someone has connected")
            return visitor
    visitor.close()
    return None


def _halted_jobs(parent: Path) -> dict[str, socket.socket]:
    jobs = {}
    for path in parent.glob(f"jaxci-halt-{os.geteuid() or '*'}/*.sock"):
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError), _short(path) as name:
            connection.connect(name)
            if os.geteuid() in (0, _peer(connection)[0]):
                jobs[path.stem] = connection
    return jobs


def visit(parent: Path, wanted: str | None) -> int:
    jobs = {name: job for name, job in _halted_jobs(parent).items() if wanted in (None, name)}
    if len(jobs) != 1:
        problem = (
            f"These jobs are halted: {', '.join(jobs)}." if jobs else "Found no such halted job."
        )
        raise UsageError(problem, "Run the command that the job printed, as its user or as root.")
    with next(iter(jobs.values())) as connection:
        connection.sendall(b".")
        with connection.makefile("rb") as replies:
            line = replies.readline()
        if not line:
            raise UsageError("The job has just gone on.", "Halt it again.")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell.
        shell = _start_shell(Job(*json.loads(line)), *_peer(connection))
        while shell.poll() is None:
            with suppress(OSError):
                connection.sendall(b".")
            with suppress(subprocess.TimeoutExpired):
                shell.wait(_BEAT_SECONDS)
    return shell.returncode


def _start_shell(job: Job, user: int, group: int) -> "subprocess.Popen[bytes]":
    lines = ["unset HISTFILE", r"PS1='\W (halted job)\$ '"]
    lines += [f"history -s -- {shlex.quote(job.command)}"] if job.command else []
    startup = os.memfd_create("bashrc")
    os.write(startup, os.fsencode("\n".join(lines)))
    terminal = {name: os.environ[name] for name in _TERMINAL if name in os.environ}
    # The job chose this environment, so root must not run with it.
    identity: dict[str, Any] = (
        {} if user == os.geteuid() else {"user": user, "group": group, "extra_groups": []}
    )
    notify("you are in the job's directory and environment; it goes on when you leave")
    return subprocess.Popen(
        ["bash", "--rcfile", f"/dev/fd/{startup}", "-i"],
        cwd=job.directory,
        env={**job.environment, **terminal, "HISTFILE": ""},
        pass_fds=[startup],
        preexec_fn=lambda: signal_when_parent_ends(signal.SIGHUP),
        **identity,
    )
