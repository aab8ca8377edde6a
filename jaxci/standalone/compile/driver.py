"""Starts the workers that compile a file's programs, and replaces one that crashes or hangs."""

import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from ..bench.units import size
from .targets import Target

Message = dict[str, Any]
LOG, HLO, PTX = "output.log", "program.hlo", "program.ptx"
SUFFIXES = (".py", ".hlo", ".mlir")
TIMEOUT = 600
_MIN_START_SECONDS = 120
_POLL_SECONDS = 0.2
_DUMP_SECONDS = 5
_LOG_END_BYTES = 1 << 16
# XLA's failed CHECK, or MLIR's diagnostic. The exception then says only that a pass failed.
_NATIVE_ERROR = re.compile(r"(?:F\d{4} [^\]]*\]|loc\(.*?\): error:) (.*)")
_ENVIRONMENT = {
    # No real GPU is opened, since there is no lease for one.
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",  # The order of a set can change a program, and with it the figures.
}
_IGNORED = ("JAX_PLATFORM_NAME", "JAX_DEFAULT_DEVICE", "PJRT_NAMES_AND_LIBRARY_PATHS")


class State(str, Enum):  # noqa: UP042 - the tested Python may be 3.10.
    COMPILED = "compiled"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    SKIPPED = "skipped"
    NEEDS_GPU = "needs_gpu"
    KILLED = "killed"  # From outside, as by the kernel when memory runs out.


class Task(NamedTuple):
    path: str
    title: str
    target: Target
    only: Sequence[str] = ()  # Names of programs. Empty means all.
    done: Sequence[str] = ()

    def wants(self, name: str) -> bool:
        return name not in self.done and (not self.only or name in self.only)


def read_task(path: Path) -> Task:
    task = Task(*json.loads(path.read_text()))
    return task._replace(target=Target(*task.target))


class Compilation(NamedTuple):
    """What became of one program, or of the whole file if `name` is empty."""

    name: str
    state: State
    directory: Path  # With its log, and its HLO and PTX if it compiled.
    seconds: float
    message: str = ""
    detail: str = ""
    figures: "Message | None" = None


class UnusableCompiler(Exception):
    """The interpreter cannot compile for this target at all."""


class FileCompiler:
    """Compiles one file for one target, in a process of its own.

    Another file's FFI handlers or JAX options can therefore not hide a fault in this one.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        timeout: float,
        budget: "int | None",
    ) -> None:
        """`command` calls `worker.main` with the arguments that are added to it."""
        self._command, self._cwd, self._timeout, self._budget = command, cwd, timeout, budget
        self._environment = {k: v for k, v in environment.items() if k not in _IGNORED}
        self._environment |= _ENVIRONMENT
        self.stop = threading.Event()
        self.names: list[str] = []
        self.software: dict[str, str] = {}
        self.modules: dict[str, str] = {}  # The file of each module that was imported.
        self.libraries: set[str] = set()

    def run(self, task: Task, scratch: Path) -> Iterator[Compilation]:
        while not self.stop.is_set():
            directory = scratch / str(len(task.done))
            directory.mkdir(parents=True)
            for compilation in self._run_worker(task, directory):
                yield compilation
                if not compilation.name:
                    return
                task = task._replace(done=[*task.done, compilation.name])
            if not any(map(task.wants, self.names)):
                return

    def _run_worker(self, task: Task, directory: Path) -> Iterator[Compilation]:
        worker = _Worker(self._command, self._environment, self._cwd, task, directory, self.stop)
        start_seconds = max(self._timeout, _MIN_START_SECONDS)
        try:
            started = worker.receive(start_seconds)
            if "software" not in started:
                raise UnusableCompiler(started.get("unusable") or started["message"])
            self.software = started["software"]
            listed = self._noted(worker.receive(start_seconds))
            if "programs" not in listed:
                yield self._compilation("", listed, directory, task.target)
                return
            self.names = listed["programs"]
            for number, name in enumerate(self.names):
                if task.wants(name):
                    reply = self._noted(worker.receive(self._timeout))
                    yield self._compilation(name, reply, directory / str(number), task.target)
                    if worker.has_ended:
                        return
        except _Stopped:
            return
        finally:
            worker.end()

    def _noted(self, reply: Message) -> Message:
        self.modules |= reply.get("modules", {})
        self.libraries.update(reply.get("libraries", ()))
        return reply

    def _compilation(
        self, name: str, reply: Message, directory: Path, target: Target
    ) -> Compilation:
        state, figures = State(reply["state"]), reply.get("figures")
        message, detail = reply.get("message", ""), reply.get("detail", "")
        logged = [] if figures else _end_of(directory / LOG)
        if state in (State.CRASHED, State.TIMED_OUT):  # faulthandler has logged the stacks.
            detail = "\n".join(s for s in logged if s.startswith("  File ") and is_users(s))
        if state in (State.CRASHED, State.FAILED):
            causes = [found[1] for line in logged if (found := _NATIVE_ERROR.match(line))]
            message += "".join(f": {cause}" for cause in causes[:1] if cause not in message)
        if figures:
            figures["limit_bytes"] = min(
                filter(None, (target.memory, reply["budget"], self._budget))
            )
            if figures["peak_bytes"] > figures["limit_bytes"]:
                is_budget = figures["limit_bytes"] < target.memory
                limit = "its budget is" if is_budget else f"the {target.name} has"
                needed = f"it needs {size(figures['peak_bytes'])} on each GPU"
                message = f"Out of memory: {needed}, and {limit} {size(figures['limit_bytes'])}."
                state, detail = State.FAILED, "\n".join([*what_fills(figures), message])
        return Compilation(name, state, directory, reply["seconds"], message, detail, figures)


def _end_of(log: Path) -> list[str]:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_END_BYTES))
        return [line[:500] for line in file.read().decode(errors="replace").splitlines()]
    return []


def is_users(frame: str) -> bool:
    """Whether a traceback's line or file is the user's code, and not jaxci's or JAX's."""
    return not any(
        part in frame for part in (str(Path(__file__).parents[1]), "/jax/_src/", "<frozen")
    )


def what_fills(figures: Message) -> list[str]:
    parts = {"arguments": "argument", "outputs": "output", "temporaries": "temporary"}
    totals = ", ".join(f"{name} {size(figures[f'{key}_bytes'])}" for name, key in parts.items())
    largest = [f"  {size(b['bytes'])} {b['source']}" for b in figures["largest_buffers"]]
    return [f"{totals}; the largest at the peak:" if largest else totals, *largest]


class _Stopped(Exception):
    pass


class _Worker:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path,
        task: Task,
        directory: Path,
        stop: threading.Event,
    ) -> None:
        (task_file := directory / "task.json").write_text(json.dumps(task))
        reading, writing = os.pipe()
        with open(writing, "wb"), (directory / LOG).open("wb") as log:
            self._process = subprocess.Popen(
                [*command, str(task_file), str(writing)],
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                start_new_session=True,
            )
        self._stop, self.has_ended = stop, False
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=[reading], daemon=True).start()

    def _read(self, descriptor: int) -> None:
        with open(descriptor, "rb") as pipe:
            for line in pipe:
                self._lines.put(line)

    def receive(self, timeout: float) -> Message:
        """The next message with the seconds that it took, or one that says why none came."""
        started = time.monotonic()
        return self._next(timeout) | {"seconds": time.monotonic() - started}

    def _next(self, timeout: float) -> Message:
        waited = 0.0  # Counted in polls, so that a pause of the whole machine is not a timeout.
        while waited < timeout:
            status = self._process.poll()
            with suppress(queue.Empty, ValueError):  # A crash can cut a line short.
                return dict(json.loads(self._lines.get(timeout=_POLL_SECONDS)))
            if self._stop.is_set():
                raise _Stopped
            if status is not None:
                self.has_ended = True
                return _death(status)
            waited += _POLL_SECONDS
        self.has_ended = True
        self._process.send_signal(signal.SIGABRT)  # faulthandler then logs the stacks.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DUMP_SECONDS)
        return {"state": State.TIMED_OUT, "message": f"It did not compile in {timeout:g} s."}

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _death(status: int) -> Message:
    if status >= 0:
        return {"state": State.CRASHED, "message": f"The process exited with {status}."}
    is_from_outside = -status in (signal.SIGKILL, signal.SIGTERM)
    message = f"The process ended by signal {-status} ({signal.strsignal(-status)})"
    return {"state": State.KILLED if is_from_outside else State.CRASHED, "message": message}
