"""Starts workers by forking a process that has imported pytest and jax, where that is safe."""

import json
import logging
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxci import standalone
from jaxci.standalone import worker as package
from jaxci.standalone.linux import send, signal_when_parent_ends
from jaxci.suite.messages import File

_log = logging.getLogger(__name__)
_START = """\
import importlib.util as util, sys
for name, path in zip(("jaxci_worker", "jaxci_standalone"), sys.argv[1:]):
    sys.modules[name] = util.module_from_spec(util.spec_from_file_location(name, path))
from jaxci_worker.fork_server import main
main(int(sys.argv[3]), int(sys.argv[4]))
"""
# From this many on, the reason is likely to be in a conftest that all files have.
_MAX_UNFORKABLE_FILES = 3
_POLL_SECONDS = 0.002


class ForkServer:
    """Until it is started, and once it has failed, `fork` returns None."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = self._is_given_up = False
        self._unforkable: set[File] = set()

    def __enter__(self) -> "ForkServer":
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def start(
        self, python: str, environment: Mapping[str, str], cwd: Path, dump_signal: int, limit: float
    ) -> None:
        """Returns at once, so that the imports overlap with the smoke test."""
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(limit)
        paths = [package.__file__, standalone.__file__]
        with theirs:
            self._process = subprocess.Popen(
                [python, "-u", "-c", _START, *paths, str(theirs.fileno()), str(dump_signal)],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                preexec_fn=lambda: signal_when_parent_ends(signal.SIGKILL),
            )

    def may_fork_for(self, file: File | None) -> bool:
        return bool(self._process) and not self._is_given_up and file not in self._unforkable

    def avoid(self, file: File | None, reason: str) -> None:
        """A forked worker has found that it would not behave as a fresh process."""
        _log.debug("no fork for %s: %s", file.id if file else "this suite", reason)
        self._unforkable.update([file] if file else [])
        self._is_given_up |= not file or len(self._unforkable) >= _MAX_UNFORKABLE_FILES

    def fork(self, request: Mapping[str, object], fds: Sequence[int]) -> "ForkedProcess | None":
        """`fds` are the worker's socket and its output."""
        try:
            if not self._is_ready and (refusal := self._receive()):
                raise OSError(refusal)
            self._is_ready = True
            return ForkedProcess(self, self._ask(request, fds))
        except OSError as error:
            _log.debug("workers are not forked: %s", error)
            self._end()
            return None

    def poll(self, pid: int) -> int | None:
        try:
            status: int | None = self._ask({"poll": pid})
        except OSError:  # Its children are killed when it dies.
            self._end()
            return -signal.SIGKILL
        return status

    def _ask(self, request: Mapping[str, object], fds: Sequence[int] = ()) -> Any:
        line = json.dumps(request).encode() + b"\n"
        try:
            self._socket.sendall(line[socket.send_fds(self._socket, [line], fds) :])
            return self._receive()
        except KeyboardInterrupt:  # The next question would get the answer to this one.
            with suppress(OSError):
                self._receive()
            raise

    def _receive(self) -> Any:
        line = b""
        while not line.endswith(b"\n"):
            if not (chunk := self._socket.recv(4096)):
                raise OSError("the fork server has ended")
            line += chunk
        return json.loads(line)

    def _end(self) -> None:
        if self._process:
            self._socket.close()
            self._process.kill()
            self._process.wait()
            self._process = None


class ForkedProcess:
    """What a `Worker` uses of `subprocess.Popen`."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server, self._pid = server, pid
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            self._status = self._server.poll(self._pid)
        return self._status

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_POLL_SECONDS)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            send(self._pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
