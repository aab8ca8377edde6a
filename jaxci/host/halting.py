"""Pauses a CI job until someone connects, and opens a shell in the job's environment.

The job's environment goes over a Unix socket that only its user can reach, and never to disk.
"""

import json
import math
import os
import selectors
import shlex
import signal
import socket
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

_HEARTBEAT_SECONDS, _TIMEOUT_SECONDS = 2, 60
_TERMINAL = ("TERM", "COLORTERM", "COLUMNS", "LINES")


class HaltedJob(NamedTuple):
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
def _short_path(path: Path) -> Iterator[str]:
    """Yields a short alias of `path`: a socket's path is limited to about a hundred bytes."""
    fd = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{fd}/{path.name}"
    finally:
        os.close(fd)


@contextmanager
def open_socket(parent: Path) -> Iterator[socket.socket]:
    directory = parent / f"jaxci-halt-{os.geteuid()}"
    directory.mkdir(0o700, parents=True, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or directory.is_symlink():
        raise MachineError(
            f"{directory} is open to other users.", "Remove it, or set JAXCI_HALT_DIR."
        )
    path = directory / f"{os.getpid()}.sock"
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as server, _short_path(path) as name:
        try:
            server.bind(name)
            path.chmod(0o600)
            server.listen()
            yield server
        finally:
            path.unlink(missing_ok=True)


def wait_for_clients(server: socket.socket, job: HaltedJob, seconds: float) -> bool:
    """Waits up to `seconds` for a client, then until all have left. Returns whether any came."""
    deadline, connected = time.monotonic() + seconds, False
    last_seen: dict[Any, float] = {}
    with selectors.DefaultSelector() as selector:
        selector.register(server, selectors.EVENT_READ)
        while last_seen or (not connected and time.monotonic() < deadline):
            for source in [key.fileobj for key, _ in selector.select(0.5)]:
                if source is not server:
                    last_seen[source] = time.monotonic() if _has_heartbeat(source) else -math.inf
                elif client := _accept(server, job):
                    selector.register(client, selectors.EVENT_READ)
                    last_seen[client], connected = time.monotonic(), True
            for client, when in list(last_seen.items()):
                if time.monotonic() - when > _TIMEOUT_SECONDS:
                    selector.unregister(client)
                    client.close()
                    del last_seen[client]
    return connected


def _has_heartbeat(client: Any) -> bool:
    try:
        return bool(client.recv(4096))
    except OSError:
        return False


def _accept(server: socket.socket, job: HaltedJob) -> socket.socket | None:
    client, _ = server.accept()
    client.settimeout(_HEARTBEAT_SECONDS)
    # A client that is only listing the halted jobs sends nothing, and does not count.
    if _peer(client)[0] in (os.geteuid(), 0) and _has_heartbeat(client):
        with suppress(OSError):
            client.sendall(
                json.dumps(job._replace(environment=dict(job.environment))).encode() + b"\n"
            )
            notify("someone has connected")
            return client
    client.close()
    return None


def _halted_jobs(parent: Path) -> dict[str, socket.socket]:
    jobs = {}
    for path in parent.glob(f"jaxci-halt-{os.geteuid() or '*'}/*.sock"):
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError), _short_path(path) as name:
            connection.connect(name)
            if os.geteuid() in (0, _peer(connection)[0]):
                jobs[path.stem] = connection
    return jobs


def visit(parent: Path, wanted: str | None) -> int:
    """`jaxci connect`: opens a shell in a halted job. It takes over the terminal and Ctrl-C."""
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
            raise UsageError("The job has just resumed.", "Halt it again.")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the shell.
        shell = _start_shell(HaltedJob(*json.loads(line)), *_peer(connection))
        while shell.poll() is None:
            with suppress(OSError):
                connection.sendall(b".")
            with suppress(subprocess.TimeoutExpired):
                shell.wait(_HEARTBEAT_SECONDS)
    return shell.returncode


def _start_shell(job: HaltedJob, user: int, group: int) -> "subprocess.Popen[bytes]":
    lines = ["unset HISTFILE", r"PS1='\W (halted job)\$ '"]
    lines += [f"history -s -- {shlex.quote(job.command)}"] if job.command else []
    startup = os.memfd_create("bashrc")
    os.write(startup, os.fsencode("\n".join(lines)))
    terminal = {name: os.environ[name] for name in _TERMINAL if name in os.environ}
    # The job chose this environment, so root must not run with it.
    identity: dict[str, Any] = (
        {} if user == os.geteuid() else {"user": user, "group": group, "extra_groups": []}
    )
    notify("you are in the job's directory and environment; it resumes when you leave")
    return subprocess.Popen(
        ["bash", "--rcfile", f"/dev/fd/{startup}", "-i"],
        cwd=job.directory,
        env={**job.environment, **terminal, "HISTFILE": ""},
        pass_fds=[startup],
        preexec_fn=lambda: signal_when_parent_ends(signal.SIGHUP),
        **identity,
    )
