"""Takes the benchmarks that a program registers with google_benchmark.

The library only expands arguments into names.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .driver import Benchmark, connect, serve
from .state import State

_MARK = "\x1f"  # Around the number of each function, in the name that the library sees.


class Registry:
    def __init__(self, native: Any) -> None:
        self._channel = connect()
        self._initialise, self._run = native.Initialize, native.RunSpecifiedBenchmarks
        self._register = native.RegisterBenchmark
        self._functions: list[Callable[[State], None]] = []
        native.RegisterBenchmark, native.RunSpecifiedBenchmarks = self._record, self._serve

    def _record(self, name: str, function: Callable[[State], None]) -> Any:
        self._functions.append(function)
        return self._register(f"{name}{_MARK}{len(self._functions) - 1}{_MARK}", function)

    def _serve(self) -> None:
        found: dict[str, Benchmark] = {}
        for line in self._listing().split("\n")[:-1]:
            family, index, options = line.split(_MARK)
            name, number = family + options, 1
            while name in found:
                number += 1
                name = f"{family}{options}#{number}"
            found[name] = Benchmark(self._functions[int(index)], family, options)
        serve(self._channel, found)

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
