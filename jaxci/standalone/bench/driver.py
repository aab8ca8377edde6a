"""Runs a Python program's benchmarks a slice at a time, as the harness asks.

The library only expands arguments into names. Each benchmark gets a stand-in for its state, whose
`while state:` stops between slices, so that its set-up and compilation happen once.
"""

import faulthandler
import json
import os
import random
import re
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

Message = dict[str, Any]
_SLICE_SECONDS = 0.005
_WARM_SECONDS = 0.02
_MARK = "\x1f"  # Around the number of each function, in the name that the library sees.
_CORES = sorted(os.sched_getaffinity(0))
# The bits of a counter's flags.
_RATE, _INVARIANT, _AVERAGE, _INVERT = 1, 4, 8, 1 << 31


class Channel:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._reader, self._writer = os.fdopen(fd, "rb"), os.fdopen(os.dup(fd), "wb")

    def ask(self, **reply: object) -> Message:
        """Answers the last request, and waits for the next."""
        self._writer.write(json.dumps(reply).encode() + b"\n")
        self._writer.flush()
        request: Message = json.loads(self._reader.readline() or "{}")
        return request


class State:
    threads, thread_index = 1, 0

    def __init__(self, channel: Channel, name: str, options: str, layout: int) -> None:
        """`options` is the rest of the full name, such as /8/rows:16/real_time."""
        self.name, self._channel, self._layout = name, channel, layout
        self._arguments = [int(n) for n in re.findall(r"[/:](-?\d+)(?=/|$)", options)]
        self._manual = "/manual_time" in options
        # A set number of iterations may matter, as when only the first one compiles.
        fixed = re.search(r"/iterations:(\d+)", options)
        self._fixed = int(fixed[1]) if fixed else 0
        self._size = self._left = self._done = 0
        self._started = self._paused = self._manual_seconds = self._warming = 0.0
        self._over = False
        self.seconds: list[float] = []
        self.error = ""
        self.counters: dict[str, Any] = {}
        self.items_processed = self.bytes_processed = self.complexity_n = 0

    def range(self, pos: int = 0) -> int:
        return self._arguments[pos]

    def set_label(self, label: str) -> None:
        """A label is only for the library's own report."""

    def __bool__(self) -> bool:
        if self._left:
            self._left -= 1
            return True
        return self._between_slices(perf_counter())

    @property
    def keep_running(self) -> bool:
        return bool(self)

    @property
    def iterations(self) -> int:
        return self._done + self._size - self._left

    @property
    def error_occurred(self) -> bool:
        return bool(self.error)

    @property
    def is_fixed(self) -> bool:
        return bool(self._fixed)

    def pause_timing(self) -> None:
        self._paused = perf_counter()

    def resume_timing(self) -> None:
        self._started += perf_counter() - self._paused

    def set_iteration_time(self, seconds: float) -> None:
        self._manual_seconds += seconds

    def skip_with_error(self, message: str) -> None:
        self.error, self._over, self._left = str(message or "skipped"), True, 0

    def _between_slices(self, now: float) -> bool:
        size = self._fixed or 1
        if self._size and not self._over:
            size = self._after_slice(now - self._started)
        self._done += self._size
        self._size = 0 if self._over else size
        self._left, self._manual_seconds = max(0, self._size - 1), 0.0
        self._started = perf_counter()
        return not self._over

    def _after_slice(self, elapsed: float) -> int:
        """The size of the next slice."""
        seconds = (self._manual_seconds if self._manual else elapsed) / self._size
        if self._fixed:
            self.seconds, self._over = [seconds], True
        elif self._warming < _WARM_SECONDS:
            if self._done:
                self._warming += elapsed
            else:  # The first iteration may have compiled, and started threads.
                self._pin()
            fitting = int(self._size * _SLICE_SECONDS / max(elapsed, 1e-9))
            self._over = self._warming >= _WARM_SECONDS and "slice" not in self._channel.ask()
            return max(1, min(fitting, 10 * self._size))
        else:
            self.seconds.append(seconds)
            self._over = "slice" not in self._channel.ask(seconds=seconds)
        return self._size

    def _pin(self) -> None:
        if self._layout:
            _place_threads(self._layout)

    def final_counters(self) -> dict[str, float]:
        """Rates are per second of a typical iteration, which leaves the warm-up out."""
        typical, count = sorted(self.seconds)[len(self.seconds) // 2], max(1, self.iterations)
        processed = {"items": self.items_processed, "bytes": self.bytes_processed}
        values = {f"{k}_per_second": n / count / typical for k, n in processed.items() if n}
        for name, counter in self.counters.items():
            flags = getattr(counter, "flags", 0)
            flags = int(getattr(flags, "value", flags))
            value = float(getattr(counter, "value", counter)) * (count if flags & _INVARIANT else 1)
            value /= (count * typical if flags & _RATE else 1) * (count if flags & _AVERAGE else 1)
            values[name] = 1 / value if flags & _INVERT and value else value
        return values


class Driver:
    def __init__(self, native: Any, fd: int) -> None:
        faulthandler.enable()
        self._channel = Channel(fd)
        self._initialise, self._run = native.Initialize, native.RunSpecifiedBenchmarks
        self._register = native.RegisterBenchmark
        self._functions: list[Callable[[State], None]] = []
        native.RegisterBenchmark, native.RunSpecifiedBenchmarks = self._record, self._serve

    def _record(self, name: str, function: Callable[[State], None]) -> Any:
        self._functions.append(function)
        return self._register(f"{name}{_MARK}{len(self._functions) - 1}{_MARK}", function)

    def _serve(self) -> None:
        found: dict[str, tuple[Callable[[State], None], str, str]] = {}
        for line in self._listing().split("\n")[:-1]:
            family, index, options = line.split(_MARK)
            name, number = family + options, 1
            while name in found:
                number += 1
                name = f"{family}{options}#{number}"
            found[name] = self._functions[int(index)], family, options
        request = self._channel.ask(names=list(found), **_loaded())
        while "open" in request:
            known = found.get(request["open"])
            result: Message = {"error": "its name differs by process"}
            if known:
                result = self._measure(*known, request["layout"])
                if request["layout"]:
                    _place_threads(0)
            request = self._channel.ask(closed=True, **result, **_loaded())

    def _listing(self) -> str:
        """The library can be run only once in a process, and prints its answer."""
        self._initialise([sys.argv[0], "--benchmark_list_tests=true", "--benchmark_filter=."])
        sys.stdout.flush()
        with tempfile.TemporaryFile() as output:
            os.dup2(output.fileno(), 1)
            self._run()
            os.dup2(2, 1)
            output.seek(0)
            return output.read().decode(errors="replace")

    def _measure(
        self, function: Callable[[State], None], family: str, options: str, layout: int
    ) -> Message:
        try:
            state = State(self._channel, family, options, layout)
            function(state)
            request = self._channel.ask() if state.is_fixed and state.seconds else {}
            while "slice" in request:
                state = State(self._channel, family, options, layout)
                function(state)
                request = self._channel.ask(seconds=state.seconds[0]) if state.seconds else {}
            if state.error:
                return {"error": state.error, "declined": True}
            if not state.seconds:
                return {"error": "it left its `while state:` loop early, or has none"}
            return {"counters": state.final_counters()}
        except Exception as error:
            traceback.print_exc()
            return {"error": f"{type(error).__name__}: {error}"[:2000]}


def _place_threads(layout: int) -> None:
    """Gives each thread the core that it has on the other side. Layout 0 frees them again.

    Left to the scheduler, two threads share a core in one process and not in the next, which can
    halve its speed. Threads are known by name, so one more on a side does not shift the others.
    """
    cores = random.Random(layout).sample(_CORES, len(_CORES))
    others = cores[1:] if len(cores) > 3 else cores
    seen: Counter[str] = Counter()
    for thread in sorted(map(int, os.listdir("/proc/self/task"))):
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
            name = file.read()
            seen[name] += 1
            index = random.Random(f"{layout} {name}").randrange(len(others)) + seen[name]
            own = cores[0] if thread == os.getpid() else others[index % len(others)]
            os.sched_setaffinity(thread, [own] if layout else cores)


def _loaded() -> Message:
    """Where each top-level module came from, and the software under test."""
    spaces = {n: getattr(m, "__dict__", {}) for n, m in list(sys.modules.items()) if "." not in n}
    files = {name: space.get("__file__") for name, space in spaces.items()}
    versions = {name: spaces.get(name, {}).get("__version__") for name in ("jax", "jaxlib")}
    return {
        "modules": {name: file for name, file in files.items() if isinstance(file, str)},
        "software": {"python": sys.version.split()[0], **{k: v for k, v in versions.items() if v}},
    }
