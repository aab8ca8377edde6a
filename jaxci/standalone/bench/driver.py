"""Runs a Python process's benchmarks a slice at a time, as the harness asks."""

import faulthandler
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..worker.loaded_files import mapped_libraries
from .state import Channel, Message, State
from .threads import place_threads


class Benchmark(NamedTuple):
    function: Callable[[State], None]
    family: str
    options: str = ""  # The rest of its name, such as /8/real_time.


def connect() -> Channel:
    faulthandler.enable()
    return Channel(int(os.environ.pop("JAXCI_BENCH_SOCKET")))


def serve(channel: Channel, benchmarks: Mapping[str, Benchmark]) -> None:
    sys.stdout.flush()
    os.dup2(2, 1)  # The harness keeps stderr, as a log.
    request = channel.ask(names=list(benchmarks), **_loaded())
    while name := request.get("open") or request.get("inspect"):
        try:
            if name not in benchmarks:
                result: Message = {"error": "its name differs by process"}
            elif "inspect" in request:
                from .inspection import inspect

                result = inspect(channel, benchmarks[name], request)
            else:
                result = _measure(channel, benchmarks[name], request["layout"])
        except Exception as error:
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {error}"[:2000]}
        if request.get("layout"):
            place_threads(0)
        request = channel.ask(closed=True, **result, **_loaded())


def _measure(channel: Channel, benchmark: Benchmark, layout: int) -> Message:
    function, family, options = benchmark
    state = State(channel, family, options, layout)
    function(state)
    request = channel.ask() if state.is_fixed and state.seconds else {}
    while "slice" in request:
        state = State(channel, family, options, layout)
        function(state)
        request = channel.ask(seconds=state.seconds[0]) if state.seconds else {}
    if state.error:
        return {"error": state.error, "declined": True}
    if not state.seconds:
        return {"error": "it left its `while state:` loop early, or has none"}
    return {
        "counters": state.final_counters(),
        "compile_seconds": state.compile_seconds,
        "recompilations": state.recompilations,
    }


def _loaded() -> Message:
    """Where each top-level module and each library came from, and the software under test."""
    spaces = {n: getattr(m, "__dict__", {}) for n, m in list(sys.modules.items()) if "." not in n}
    spaces.pop(__name__.partition(".")[0], None)
    files = {name: space.get("__file__") for name, space in spaces.items()}
    versions = {name: spaces.get(name, {}).get("__version__") for name in ("jax", "jaxlib")}
    interpreter = tuple(f"{os.path.realpath(path)}/" for path in (sys.prefix, sys.base_prefix))
    return {
        "modules": {name: file for name, file in files.items() if isinstance(file, str)},
        "libraries": [path for path in mapped_libraries() if not path.startswith(interpreter)],
        "software": {"python": sys.version.split()[0], **{k: v for k, v in versions.items() if v}},
    }
