"""Stands in for Google Benchmark's state. Its `while state:` stops between slices, so that a
benchmark's set-up and compilation happen once."""

import json
import os
import re
from time import perf_counter
from typing import Any

from .compilations import COMPILATIONS
from .threads import place_threads

Message = dict[str, Any]
_SLICE_SECONDS = 0.005
_WARM_SECONDS = 0.02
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
        self.compile_seconds = 0.0  # Of the set-up and the first iteration.
        self._timed_iterations = self._recompilations = 0
        COMPILATIONS.take()
        self.error = ""
        self.counters: dict[str, Any] = {}
        self.items_processed = self.bytes_processed = self.complexity_n = 0

    def range(self, pos: int = 0) -> int:
        return self._arguments[pos]

    def set_label(self, label: str) -> None:
        """Does nothing, since only Google Benchmark's own report shows labels."""

    def ran(self, executable: Any, outputs: Any) -> None:
        """Called with what a compiler module's benchmark ran. An inspection overrides it."""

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
        """Records a finished slice, and returns the number of iterations in the next."""
        seconds = (self._manual_seconds if self._manual else elapsed) / self._size
        compiled = COMPILATIONS.take()
        if not self._done and not self._fixed:
            self.compile_seconds = sum(compiled)
        if self._fixed:
            self.seconds, self._over = [seconds], True
        elif self._warming < _WARM_SECONDS:
            if self._done:
                self._warming += elapsed
            elif self._layout:  # The first iteration may have compiled, and started threads.
                place_threads(self._layout)
            fitting = int(self._size * _SLICE_SECONDS / max(elapsed, 1e-9))
            self._over = self._warming >= _WARM_SECONDS and not self._wants_slice()
            return max(1, min(fitting, 10 * self._size))
        else:
            self.seconds.append(seconds)
            self._timed_iterations += self._size
            self._recompilations += len(compiled)
            self._over = not self._wants_slice(seconds=seconds)
        return self._size

    def _wants_slice(self, **reply: object) -> bool:
        request = self._channel.ask(**reply)
        if request.get("cores"):
            place_threads(self._layout, request["cores"])
        return "slice" in request

    @property
    def recompilations(self) -> float:
        """The mean number of compilations in a timed iteration."""
        return self._recompilations / max(1, self._timed_iterations)

    def final_counters(self) -> dict[str, float]:
        """The counters. Rates are based on the median iteration, so the warm-up does not count."""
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
