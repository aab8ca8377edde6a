"""A benchmark program while it runs: Python with the driver inside, or any other binary."""

import json
import math
import os
import re
import signal
import socket
import statistics
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from jaxci.bench.compiled import Compiled
from jaxci.bench.replies import Reply, read_reply
from jaxci.bench.samples import Benchmark, Process, is_usable, numbered, read_samples
from jaxci.errors import UsageError
from jaxci.host.files import read_ends
from jaxci.standalone import bench as hook
from jaxci.standalone.linux import signal_when_parent_ends
from jaxci.text import shorten, signal_name

_MAX_LOG_BYTES = 16 << 20
# Bazel starts a test target through a script that prints a heading, and adds stderr to stdout.
_NOT_A_NAME = re.compile(
    r"exec \$\{PAGER|Executing tests from |-{20}|WARNING: |[IWE]\d{4} [\d:. ]+\S+:\d+\] "
    r"|[\d-]+ [\d:.]+: [IWE] "
)


class Program(NamedTuple):
    """How to start a benchmark program."""

    title: str
    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]
    # Raises unless these modules, by name and file, and these libraries are the side's own.
    check_imports: Callable[[Mapping[str, str], Sequence[str]], None] = lambda *_: None
    source: str = ""  # A digest of its file, if that is a compiler module.
    has_filter: bool = False  # Its own arguments hold a --benchmark_filter.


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

    def __init__(
        self, program: Program, host: ProgramHost, log: Path, cores: Sequence[int] = ()
    ) -> None:
        """Starts the program on `cores`, or on all cores if that is empty."""
        self._program, self._host, self._log = program, host, log
        self._name = ""
        self._cores = cores
        self._is_driven = self._is_open = False
        self._process: subprocess.Popen[bytes] | None = None
        self._slices: list[Process] = []
        self._listed: dict[str, str] = {}  # A binary's own name for each benchmark.
        self.software: dict[str, str] = {}
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(self._host.timeout)
        self._replies = self._socket.makefile("rb")
        # Without a filter, XLA's test binaries would run their tests instead.
        flags = [] if self._program.has_filter else ["--benchmark_filter=."]
        with theirs, self._listing().open("wb") as output:
            flags.append("--benchmark_list_tests=true")
            self._process = self._spawn(flags, output, theirs.fileno())

    def _listing(self) -> Path:
        return self._host.scratch / f"{self._log.name}.out"

    def _spawn(
        self,
        flags: list[str],
        output: BinaryIO | None,
        fd: int = -1,
        variables: Mapping[str, str] = {},
    ) -> "subprocess.Popen[bytes]":
        environment = self._host.variables({**variables, **self._program.environment})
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
                    preexec_fn=self._prepare_child,
                )
            except OSError as error:
                raise UsageError(
                    f"Cannot run {self._program.title}: {error.strerror}.",
                    "Name a Bazel target, a Python file or a Google Benchmark binary.",
                ) from None

    def _prepare_child(self) -> None:
        signal_when_parent_ends(signal.SIGKILL)
        if self._cores:
            os.sched_setaffinity(0, self._cores)

    def names(self) -> list[str]:
        if hello := self._receive("names"):
            self._is_driven = True
            return hello.names or []
        self._require_success()
        lines = self._listing().read_text(errors="replace").splitlines()
        seen: Counter[str] = Counter()
        for line in lines:
            if line and not _NOT_A_NAME.match(line):
                seen[line] += 1
                self._listed[numbered(line, seen[line])] = line
        return list(self._listed)

    def open(self, name: str, layout: int) -> None:
        """Sets a benchmark up. `layout` seeds the choice of its threads' cores; 0 pins none."""
        self._name, self._slices = name, []
        if self._is_driven:
            if not self._process:  # The benchmark before this one ended it.
                self._start()
                self.names()
            self._is_open = True
            self._ask("open", name, layout=layout)

    def inspect(
        self, name: str, directory: Path, profile: bool, expected: Path | None
    ) -> Compiled | None:
        """Finds what a benchmark compiles, and writes the HLO and profile into `directory`.

        `expected` is a file with the outputs that it should have.
        """
        if not self._process:
            self._start()
            self._is_driven = False
        if not self._is_driven:
            self.names()
        options = {"directory": str(directory), "profile": profile, "expected": str(expected or "")}
        found = self._ask("inspect", name, **options).compiled
        return found and msgspec.structs.replace(found, source=self._program.source)

    def move_to(self, cores: Sequence[int]) -> None:
        """Keeps its threads on these cores. The slice that warms their caches is not counted."""
        self._cores = cores
        if self._is_driven:
            self._ask("slice", cores=cores)

    def slice(self) -> None:
        taken = Process([self._ask("slice").seconds or 0]) if self._is_driven else self._run_once()
        if not all(map(is_usable, taken.seconds)):
            raise Failed(Benchmark(error=f"its time is {taken.seconds[0]}"))
        self._slices.append(taken)

    def close(self) -> Process:
        seconds = [statistics.median(taken.seconds) for taken in self._slices]
        last = self._ask("close") if self._is_open else self._slices[-1]
        counters = {k: v for k, v in (last.counters or {}).items() if math.isfinite(v)}
        return Process(seconds, counters, last.compile_seconds, last.recompilations)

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
        if reply.closed and (reply.error is not None or request not in ("close", "inspect")):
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
            self._program.check_imports(reply.modules, reply.libraries)
            self.software = reply.software
        return reply

    def _run_once(self) -> Process:
        """A binary cannot be paused, so each slice is a short process."""
        output = self._host.scratch / "slice.json"
        output.unlink(missing_ok=True)
        pattern = re.sub(r"[][\\.^$|()*+?{}]", r"\\\g<0>", self._listed.get(self._name, self._name))
        flags = [f"filter=^{pattern}$", "min_time=0.005", f"out={output}", "out_format=json"]
        # A first call may compile. A set number of iterations may be meant to time just that. As
        # a variable, the warm-up is ignored by a library that is too old to know it.
        warm_up = {} if "/iterations:" in self._name else {"BENCHMARK_MIN_WARMUP_TIME": "0.005"}
        self._process = self._spawn([f"--benchmark_{f}" for f in flags], None, variables=warm_up)
        self._require_success()
        try:
            found = read_samples(output).benchmarks.get(
                self._name, Benchmark(error="it did not run")
            )
        except UsageError:
            found = Benchmark(error="it wrote no result, so it is not a Google Benchmark")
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
