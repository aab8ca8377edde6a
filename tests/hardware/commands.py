"""Runs one check's commands. Every wait has the check's deadline, and all output is kept."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress

from hardware.layout import PROGRAMS, ROOT

_START = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from jaxci.cli.main import main; main()"
_JAXCI = (sys.executable, "-P", "-c", _START)
_SECONDS_TO_DIE = 5


class OutOfTime(Exception):
    pass


def jaxci(*arguments):
    return [*_JAXCI, *arguments]


def program(name, *arguments):
    return [sys.executable, "-P", PROGRAMS / name, *arguments]


class Process:
    """Its output goes to files, so it never blocks, and can be read while it runs."""

    def __init__(self, command, cwd, environment, log):
        words = [str(word) for word in command]
        self.title = shlex.join(words).replace(shlex.join(_JAXCI), "jaxci")
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            self.popen = subprocess.Popen(
                words, cwd=cwd, env=environment, start_new_session=True, **streams
            )

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def status(self):
        return self.popen.poll()

    def answer(self):
        """The JSON on its last line. A library may have printed before it."""
        return json.loads(self.stdout.splitlines()[-1])

    def transcript(self):
        ending = "still running" if self.status is None else f"exit {self.status}"
        return f"$ {self.title}\n{self.stdout}{self.stderr}[{ending}]"


class Commands:
    """Keywords in capitals are environment variables, and None unsets one."""

    def __init__(self, directory, environment, seconds):
        self.directory = directory / "work"
        self.directory.mkdir(parents=True)
        self.environment = environment
        self.notes = []  # What was seen, for the report.
        self.logs = []  # Files that the report quotes if the check fails.
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._started = []

    def seconds_left(self):
        return self._deadline - time.monotonic()

    def start(self, command, **variables):
        changed = (self.environment | variables).items()
        environment = {name: str(value) for name, value in changed if value is not None}
        log = self.directory.with_name(str(len(self._started)))
        self._started.append(Process(command, self.directory, environment, log))
        return self._started[-1]

    def finish(self, process, status=0):
        """Ends its input, and waits for it. With None, any status will do."""
        process.popen.stdin.close()
        self.wait_until(lambda: process.status is not None, f"the end of {process.title}")
        assert status in (None, process.status), f"exit {process.status} from {process.title}"
        return process

    def __call__(self, command, status=0, **variables):
        return self.finish(self.start(command, **variables), status)

    def wait_until(self, condition, what):
        while not condition():
            if self.seconds_left() < 0:
                raise OutOfTime(f"after {self._seconds:.0f} s it was still waiting for {what}")
            time.sleep(0.05)

    def transcripts(self):
        logs = [f"{path.name}:\n{path.read_text(errors='replace')}" for path in self.logs]
        return [*(process.transcript() for process in self._started), *logs]

    def stop_all(self):
        for process in self._started:
            process.popen.stdin.close()
            if process.status is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.popen.pid, signal.SIGKILL)
        deadline = time.monotonic() + _SECONDS_TO_DIE
        for process in self._started:
            with suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
                process.popen.wait(max(0, deadline - time.monotonic()))
