"""Runs programs in a child process, which may crash or hang.

This process has imported JAX and never starts a backend, so it is safe to fork.
"""

import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from . import evidence, replay

_SECONDS_TO_EXIT = 10


class Ending(NamedTuple):
    outcome: str  # As a test's: passed, failed, crashed or timed_out.
    message: str = ""
    output: str = ""
    results: Sequence[Any] = ()


class ProgramRunner:
    def __init__(self) -> None:
        self._child: tuple[int, Connection[Any, Any]] | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (It lasts as the process does.)

    def run(self, text: str, inputs: Sequence[Any], backend: str, seconds: float) -> Ending:
        """A child serves until something fails, which may have left its device unusable."""
        pid, connection = self._child = self._child or self._start()
        os.ftruncate(self._output.fileno(), 0)
        os.lseek(self._output.fileno(), 0, os.SEEK_SET)  # The child shares the offset.
        try:
            connection.send((text, inputs, backend))
            if not connection.poll(seconds):
                os.kill(pid, signal.SIGKILL)
                self.stop()
                return Ending("timed_out", f"stopped after {seconds:g} s")
            results, error = connection.recv()
        except (EOFError, OSError):
            return Ending("crashed", _how_it_ended(self.stop()), self._read_output())
        if not error:
            return Ending("passed", results=results)
        output = self._read_output()
        self.stop()
        return Ending("failed", error, output)

    def stop(self) -> int:
        """Lets the child exit by itself, since a kill can leave a device unusable."""
        if not self._child:
            return 0
        (pid, connection), self._child = self._child, None
        connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _read_output(self) -> str:
        return evidence.read_output(self._output.fileno())

    def _start(self) -> "tuple[int, Connection[Any, Any]]":
        ours, theirs = Pipe()
        if pid := os.fork():
            theirs.close()
            return pid, ours
        ours.close()
        for stream in (1, 2):
            os.dup2(self._output.fileno(), stream)
        _serve(theirs)
        signal.alarm(_SECONDS_TO_EXIT)
        sys.exit()


def _serve(connection: "Connection[Any, Any]") -> None:
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        try:
            connection.send((replay.run(*request), ""))
        except Exception as error:
            connection.send(((), "".join(traceback.format_exception_only(error)).strip()))


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"killed by {next((s.name for s in signal.Signals if s == -status), 'a signal')}"
