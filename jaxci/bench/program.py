"""A benchmark program while it runs: Python with the driver inside, or any other binary."""

import json
import math
import os
import re
import signal
import socket
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jaxci.bench.replies import Reply, read_reply
from jaxci.bench.samples import Benchmark, Process, is_usable, read_samples
from jaxci.errors import UsageError
from jaxci.host.files import read_ends
from jaxci.standalone import bench as hook
from jaxci.standalone.linux import signal_when_parent_ends
from jaxci.text import shorten, signal_name

_MAX_LOG_BYTES = 16 << 20


class Program(NamedTuple):
    """How to start a benchmark program."""

    title: str
    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]
    # Raises unless these modules, by name and file, are the ones that should have been imported.
    check_imports: Callable[[Mapping[str, str]], None] = lambda _: None


class ProgramHost(NamedTuple):
    """What every process of a job shares."""

    variables: Callable[[dict[str, str]], dict[str, str]]  # Limits an environment to the lease.
    lease_fd: int
    scratch: Path
    log_of: Callable[[str], Path]  # The log file for a title.
    timeout: float
    pin_threads: bool


class Failed(Exception):
    """A benchmark gave no time. `outcome` has its error, or why it was skipped."""

    def __init__(self, outcome: Benchmark) -> None:
        self.outcome = outcome


class RunningProgram:
    """Call `names` first. Then `open`, `slice` and `close` measure one benchmark at a time."""

    def __init__(self, program: Program, host: ProgramHost, log: Path) -> None:
        self._program, self._host, self._log = program, host, log
        self._name = ""
        self._is_driven = self._is_open = False
        self._process: subprocess.Popen[bytes] | None = None
        self._slices: list[Process] = []
        self.software: dict[str, str] = {}
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(self._host.timeout)
        self._replies = self._socket.makefile("rb")
        with theirs, self._listing().open("wb") as output:
            self._process = self._spawn(["--benchmark_list_tests=true"], output, theirs.fileno())

    def _listing(self) -> Path:
        return self._host.scratch / f"{self._log.name}.out"

    def _spawn(
        self, flags: list[str], output: BinaryIO | None, fd: int = -1
    ) -> "subprocess.Popen[bytes]":
        environment = self._host.variables(dict(self._program.environment))
        if fd >= 0:
            folder = os.path.dirname(hook.__file__)
            paths = filter(None, [folder, environment.get("PYTHONPATH")])
            environment |= {"PYTHONPATH": ":".join(paths), "JAXCI_BENCH_HOOK": folder}
            environment["JAXCI_BENCH_SOCKET"] = str(fd)
        too_long = self._log.exists() and self._log.stat().st_size > _MAX_LOG_BYTES
        with self._log.open("wb" if too_long else "ab") as log:
            self._log_start = log.tell()
            try:
                return subprocess.Popen(
                    [*self._program.command, *flags],
                    cwd=self._program.cwd,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output or subprocess.DEVNULL,
                    stderr=log,
                    pass_fds=[self._host.lease_fd, *([fd] if fd >= 0 else [])],
                    process_group=0,
                    preexec_fn=lambda: signal_when_parent_ends(signal.SIGKILL),
                )
            except OSError as error:
                raise UsageError(
                    f"Cannot run {self._program.title}: {error.strerror}.",
                    "Name a Bazel target, a Python file or a Google Benchmark binary.",
                ) from None

    def names(self) -> list[str]:
        if hello := self._receive("names"):
            self._is_driven = True
            return hello.names or []
        self._require_success()
        return self._listing().read_text(errors="replace").splitlines()

    def open(self, name: str, layout: int) -> None:
        """`layout` seeds the placing of threads on cores. With 0 the scheduler places them."""
        self._name, self._slices = name, []
        if self._is_driven:
            if not self._process:  # The benchmark before this one ended it.
                self._start()
                self.names()
            self._is_open = True
            self._ask("open", name, layout=layout)

    def slice(self) -> None:
        taken = Process([self._ask("slice").seconds or 0]) if self._is_driven else self._run_once()
        if not all(map(is_usable, taken.seconds)):
            raise Failed(Benchmark(error=f"its time is {taken.seconds[0]}"))
        self._slices.append(taken)

    def close(self) -> Process:
        seconds = [statistics.median(taken.seconds) for taken in self._slices]
        counters = self._ask("close").counters if self._is_open else self._slices[-1].counters
        return Process(seconds, {k: v for k, v in (counters or {}).items() if math.isfinite(v)})

    def abandon(self) -> None:
        """Closes the open benchmark, if any, and drops its times."""
        if self._is_open:
            with suppress(Failed):
                self._ask("close")

    def _ask(self, request: str, value: object = True, **more: object) -> Reply:
        with suppress(OSError):
            self._socket.sendall(json.dumps({request: value, **more}).encode() + b"\n")
        reply = self._receive(request)
        self._is_open = reply is not None and not reply.closed
        if reply is None:
            self._require_success()
            raise Failed(Benchmark(error="its process exited"))
        if reply.closed and (reply.error is not None or request != "close"):
            error = reply.error or "it left its `while state:` loop early"
            raise Failed(Benchmark(error=error, declined=reply.declined))
        return reply

    def _receive(self, request: str) -> Reply | None:
        try:
            line = self._replies.readline()
        except TimeoutError:
            raise self._timed_out() from None
        except OSError:
            return None
        if not line.endswith(b"\n"):
            return None
        if not (reply := read_reply(line, request)):
            self.stop()
            raise Failed(Benchmark(error="it wrote to a file descriptor that belongs to jaxci"))
        if reply.modules is not None:
            self._program.check_imports(reply.modules)
            self.software = reply.software
        return reply

    def _run_once(self) -> Process:
        """A binary cannot be paused, so each slice is a short process."""
        output = self._host.scratch / "slice.json"
        output.unlink(missing_ok=True)
        pattern = re.sub(r"[][\\.^$|()*+?{}]", r"\\\g<0>", self._name)
        flags = [f"filter=^{pattern}$", "min_time=0.005", f"out={output}", "out_format=json"]
        self._process = self._spawn([f"--benchmark_{flag}" for flag in flags], None)
        self._require_success()
        try:
            found = read_samples(output).benchmarks.get(
                self._name, Benchmark(error="it did not run")
            )
        except UsageError:
            found = Benchmark(error="it wrote no result, so it is no Google Benchmark")
        if not found.processes:
            raise Failed(found)
        return found.processes[0]

    def _require_success(self) -> None:
        assert self._process
        try:
            status = self._process.wait(self._host.timeout)
        except subprocess.TimeoutExpired:
            raise self._timed_out() from None
        self.stop()
        if status:
            how = f"exit {status}" if status > 0 else signal_name(-status)
            fresh = min(4000, self._log.stat().st_size - self._log_start)
            lines = read_ends(self._log, fresh)[1].strip().splitlines()
            detail = f": {shorten(lines[-1], 300)}" if lines and status > 0 else ""
            raise Failed(Benchmark(error=f"{how}{detail} (see {self._log.name})"))

    def _timed_out(self) -> Failed:
        self.stop()
        return Failed(Benchmark(error=f"no answer in {self._host.timeout:g} s"))

    def stop(self) -> None:
        self._is_open = False
        self._replies.close()
        self._socket.close()
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # It may be stuck in a driver.
                process.wait(30)
