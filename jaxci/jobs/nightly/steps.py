"""Runs one step of a night as a process of its own, so that nothing it does can end the night."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.host.console import say
from jaxci.host.logs import BoundedLog
from jaxci.host.process import start_piped
from jaxci.report.progress import Progress

TIMED_OUT = 124
_GRACE_SECONDS = 60


def run_logged(
    command: Sequence[str], environment: Mapping[str, str], cwd: Path, log: Path, seconds: float
) -> int:
    try:
        process = start_piped(command, environment, cwd)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        return 2
    with BoundedLog(log) as file:
        try:
            in_time = _relay(process, file, seconds)
        finally:
            _end(process, file)
    status = process.returncode
    return TIMED_OUT if not in_time else status if status >= 0 else 128 - status


def _relay(process: "subprocess.Popen[bytes]", log: BoundedLog, seconds: float) -> bool:
    """Until the process ends, since a server that it started may keep the pipe open."""
    assert process.stdout
    rest, progress, deadline = b"", Progress(), time.monotonic() + seconds
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            has_ended = process.poll() is not None
            chunk = os.read(process.stdout.fileno(), 1 << 16) if selector.select(0.2) else b""
            if not chunk and has_ended:
                return True
            if not chunk:
                time.sleep(0.02)
            log.write(chunk)
            lines, _, rest = (rest[-4096:] + chunk).rpartition(b"\n")
            if lines and not log.is_full:
                progress.line(lines.decode(errors="replace"))
    return False


def _end(process: "subprocess.Popen[bytes]", log: BoundedLog) -> None:
    """It gets time to write its reports."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            _relay(process, log, _GRACE_SECONDS)
    process.wait()
