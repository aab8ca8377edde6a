"""Runs the job's Bazel commands, and sorts their output between the log and the terminal."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from jaxci.bazel.events import ActionFailed, BuildEvent, BuildFinished
from jaxci.bazel.flags import shown
from jaxci.bazel.invoke import run_bazel
from jaxci.bazel.queue import QueueWatch
from jaxci.errors import RemoteError
from jaxci.host.listener import Progress
from jaxci.model import Cause, Problem
from jaxci.redaction import scrubbed
from jaxci.text import printable, shorten
from jaxci.toolchain.bazel import Bazel
from jaxci.workspace.remote import Remote

BAZEL_LOG = "logs/bazel.log"
_STATUS = re.compile(r"\[[\d,]+ / [\d,]+\]|(Computing main repo mapping|Loading|Analyzing):")
# Lines for the log alone: jaxci's summary repeats them, or every listing of tests ends with them.
_QUIET = re.compile(
    r"\s*(no actions running)?$|(FAIL|TIMEOUT|FLAKY|PASS): [@/]|INFO:$"
    r"|Executed \d+ out of|There were tests whose"
    r"|INFO: (Invocation ID|Analyzed|Found|Elapsed|Build completed|Build Event|\d+ process)"
    r"|ERROR: (Couldn't start the build|No test targets were found)"
)
_CAUSES = {1: Cause.BUILD, 2: Cause.USAGE, 3: Cause.TESTS, 4: Cause.TESTS}
_MODULE_MISTAKE = re.compile(r"MODULE.bazel file for <root>|Error applying patch")
_REMOTE_CODES = (32, 34, 38, 39, 45)
_INTERRUPTED = 8
_MAX_ERRORS = 5
_MAX_ACTIONS = 3


class BazelExit(NamedTuple):
    status: int
    errors: list[str]
    finished: bool  # Whether the build events reached their end.
    log: str = BAZEL_LOG
    actions: Sequence[ActionFailed] = ()  # The first few that failed.

    @property
    def failed(self) -> bool:
        return bool(self.status) or not self.finished

    def problem(self) -> Problem:
        unknown = Cause.REMOTE if self.status in _REMOTE_CODES else Cause.MACHINE
        cause = _CAUSES.get(self.status, unknown)
        # A toolchain that could not be set up is no fault of the code.
        if any("Cannot set up" in error for error in self.errors):
            cause = Cause.MACHINE
        # Under bzlmod, Bazel ends as if it had crashed on these mistakes in the repository.
        if any(_MODULE_MISTAKE.search(error) for error in self.errors):
            cause = Cause.BUILD
        said = " ".join(self.errors) or f"Its output is in {self.log}."
        if self.actions and cause is Cause.BUILD:
            said = "\n".join([self.actions[0].cause, *(each.excerpt for each in self.actions)])
        if self.status == 0:
            said = "Its build events are incomplete, so nothing shows that tests ran."
        return Problem(cause, f"Bazel exited with {self.status}. {said}")


class Runner:
    def __init__(
        self,
        bazel: Bazel,
        remote: Remote,
        cwd: Path,
        events: Path,
        log: TextIO,
        progress: Progress,
        log_name: str = BAZEL_LOG,
    ) -> None:
        self._log_name = log_name
        self._bazel = bazel
        self._cwd = cwd
        self._events = events
        self._log = log
        self.progress = progress
        self._queue_timeout = remote.queue_timeout
        self.properties = remote.properties  # What a worker must have, for the message if none has.
        # A command needs these for its output and its events to be read.
        self.flags = (
            "--color=no",
            "--curses=no",
            "--nobuild_event_json_file_path_conversion",
            f"--build_event_json_file={events}",
        )
        self.idle_tasks: list[Callable[[], None]] = []  # Each runs once, while Bazel works.

    def run(
        self,
        arguments: Sequence[str],
        on_event: Callable[[BuildEvent], None],
        on_tick: Callable[[], None] = lambda: None,
    ) -> BazelExit:
        command = self._bazel.command(*arguments)
        print("$", *shown(command), file=self._log, flush=True)
        queue = QueueWatch(self._queue_timeout or float("inf"))

        def tick() -> None:
            on_tick()
            if self.idle_tasks:
                self.idle_tasks.pop()()
            if action := queue.overdue():
                raise self._no_worker_error(action, queue.seconds)

        listener = _Listener(self._log, self.progress, on_event, tick, queue, command)
        status = run_bazel(command, self._bazel.environment, self._cwd, self._events, listener)
        if status == _INTERRUPTED:
            raise KeyboardInterrupt
        return BazelExit(
            status, listener.errors, listener.finished, self._log_name, listener.actions
        )

    def _no_worker_error(self, action: str, seconds: float) -> RemoteError:
        asked = ", ".join(f"{key}={value}" for key, value in self.properties.items())
        return RemoteError(
            f"No remote worker took `{action}` in {seconds:g} s. "
            f"It asks for {asked or 'nothing'}, besides any exec_properties of its own.",
            "Start such a worker, correct jaxci.toml, or raise JAXCI_REMOTE_QUEUE_TIMEOUT.",
        )


class _Listener:
    def __init__(
        self,
        log: TextIO,
        progress: Progress,
        on_event: Callable[[BuildEvent], None],
        on_tick: Callable[[], None],
        queue: QueueWatch,
        command: Sequence[str],
    ) -> None:
        self._command = tuple(command)
        self._queue = queue
        self._log = log
        self._progress = progress
        self._on_event = on_event
        self._on_tick = on_tick
        self.errors: list[str] = []
        self.actions: list[ActionFailed] = []
        self.finished = False

    def output(self, line: str) -> None:
        line = scrubbed(line, self._command)
        print(line, file=self._log, flush=True)
        line = printable(line.rstrip())
        if _STATUS.match(line):
            self._progress.status(line)
            self._queue.status(line)
        elif not _QUIET.match(line):
            self._progress.line(line)
            is_error = line.startswith(("ERROR: ", "FATAL: ", "Error in fail: Cannot set up"))
            if is_error and len(self.errors) < _MAX_ERRORS:
                self.errors.append(shorten(line.removeprefix("ERROR: "), 500))

    def event(self, event: BuildEvent) -> None:
        self.finished |= isinstance(event, BuildFinished)
        if isinstance(event, ActionFailed) and len(self.actions) < _MAX_ACTIONS:
            self.actions.append(event)
        self._on_event(event)

    def tick(self) -> None:
        self._on_tick()
        self._progress.tick()
