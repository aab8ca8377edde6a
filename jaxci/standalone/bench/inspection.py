"""Finds what a benchmark's timed loop compiles and runs, in a new process after the timing."""

import gzip
import hashlib
import json
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from ..worker import replay
from .driver import Benchmark
from .hlo_text import instructions_in, outside_fusions
from .state import Channel, Message, State

PROGRAMS, TRACE, OUTPUTS = "programs.hlo", "trace.json.gz", "outputs.npz"
_PROFILE_SECONDS, _MAX_PROFILED_ITERATIONS, _MAX_OPERATIONS = 0.3, 50, 200


class _Inspection(State):
    def __init__(self, channel: Channel, benchmark: Benchmark, trace: "Path | None") -> None:
        super().__init__(channel, benchmark.family, benchmark.options, 0)
        self._steps, self._is_watching = self._plan(trace), False
        self.runs: list[Any] = []  # The executables of one iteration.
        self.outputs: list[Any] = []
        self.profiled = 0

    def __bool__(self) -> bool:
        self._done += 1
        return not self._over and next(self._steps, False)

    def ran(self, executable: Any, outputs: Any) -> None:
        if self._is_watching:
            self.runs.append(executable)
            self.outputs = [shard for shards in outputs for shard in shards]

    def _plan(self, trace: "Path | None") -> Iterator[bool]:
        yield True  # It may compile.
        if trace:
            with _profiling(trace):
                enough = perf_counter() + _PROFILE_SECONDS
                while self.profiled < _MAX_PROFILED_ITERATIONS and perf_counter() < enough:
                    self.profiled += 1
                    yield True
        self._is_watching = True
        with _watching_executions(self.runs):
            yield True


def inspect(channel: Channel, benchmark: Benchmark, request: Message) -> Message:
    directory = Path(request["directory"])
    state = _Inspection(channel, benchmark, directory / TRACE if request["profile"] else None)
    if state.is_fixed or "jax" not in sys.modules:  # It may not survive further iterations.
        return {"counters": {}}
    benchmark.function(state)
    if state.error:
        return {"error": state.error}
    compiled: Message = {}
    if state.outputs:
        compiled["outputs"] = _check_outputs(state.outputs, directory, request["expected"])
    try:
        compiled["programs"] = _describe(state.runs, directory / PROGRAMS)
        if state.profiled:
            compiled["operation_seconds"] = _operation_seconds(directory / TRACE, state.profiled)
    except (RuntimeError, AttributeError) as error:  # A plugin or a release may lack any of it.
        compiled["error"] = f"{type(error).__name__}: {error}"[:500]
    return {"counters": {}, "compiled": compiled}


@contextmanager
def _profiling(trace: Path) -> Iterator[None]:
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # It would slow the host down many times.
    with jax.profiler.trace(trace.parent / "profile", profiler_options=options):
        yield
    shutil.move(next(trace.parent.glob("profile/**/*.trace.json.gz")), trace)


@contextmanager
def _watching_executions(runs: list[Any]) -> Iterator[None]:
    """Records each execution, through private parts of JAX.

    It turns off jit's fast path, on which Python would see no call.
    """
    from jax._src import pjit
    from jax._src.interpreters import pxla
    from jaxlib import xla_client

    execute, fast_path = pxla.ExecuteReplicated.__call__, pjit._get_fastpath_data

    def watched(executor: Any, *arguments: Any) -> Any:
        runs.append(executor.xla_executable)
        return execute(executor, *arguments)

    pxla.ExecuteReplicated.__call__, pjit._get_fastpath_data = watched, lambda *_, **__: None
    xla_client._xla.PjitFunctionCache.clear_all()
    try:
        yield
    finally:
        pxla.ExecuteReplicated.__call__, pjit._get_fastpath_data = execute, fast_path
        xla_client._xla.PjitFunctionCache.clear_all()


def _describe(runs: list[Any], listing: Path) -> list[Message]:
    counts, programs, texts = Counter(map(id, runs)), [], []
    for executable in {id(each): each for each in runs}.values():
        modules, memory = executable.hlo_modules(), executable.get_compiled_memory_stats()
        texts.append("".join(module.to_string() for module in modules))
        cost = _cost(executable)
        programs.append(
            {
                "name": modules[0].name,
                "fingerprint": hashlib.sha256(_canonical(modules).encode()).hexdigest()[:16],
                "runs": counts[id(executable)],
                "flops": max(0, cost.get("flops", 0)) + max(0, cost.get("transcendentals", 0)),
                "bytes_accessed": max(0, cost.get("bytes accessed", 0)),
                "argument_bytes": memory.argument_size_in_bytes,
                "output_bytes": max(0, memory.output_size_in_bytes - memory.alias_size_in_bytes),
                "temporary_bytes": memory.temp_size_in_bytes,
                "opcodes": Counter(i.opcode for i in outside_fusions(instructions_in(texts[-1]))),
            }
        )
    listing.write_text("\n".join(texts))
    return programs


def _cost(executable: Any) -> dict[str, float]:
    try:
        return dict(executable.cost_analysis() or {})
    except RuntimeError:  # A plugin need not implement it.
        return {}


def _canonical(modules: list[Any]) -> str:
    """The HLO without names and source lines, which differ between two checkouts."""
    import jaxlib
    from jaxlib import xla_client

    options = getattr(jaxlib, "_hlo", xla_client._xla).HloPrintOptions.canonical()
    options.print_backend_config = True
    return "".join(module.to_string(options).partition("\n")[2] for module in modules)


def _operation_seconds(trace: Path, iterations: int) -> dict[str, float]:
    """Each operation's profiled time, by its name without the number that XLA appends.

    That number shifts when a program changes.
    """
    microseconds: dict[tuple[str, str], list[float]] = {}
    with gzip.open(trace) as file:
        for event in json.load(file)["traceEvents"]:
            if (args := event.get("args", {})).get("hlo_op") and "dur" in event:
                key = args.get("hlo_module", ""), args["hlo_op"]
                microseconds.setdefault(key, []).append(event["dur"])
    seconds: dict[str, float] = {}
    for (_, operation), runs in microseconds.items():
        name = re.sub(r"(\.\d+|\.clone)+$", "", operation)
        # The median, since one run that the scheduler paused can outweigh all the others.
        seconds[name] = seconds.get(name, 0) + median(runs) / 1e6 * len(runs) / iterations
    return dict(sorted(seconds.items(), key=lambda item: -item[1])[:_MAX_OPERATIONS])


def _check_outputs(outputs: list[Any], directory: Path, expected: str) -> Message:
    """Saves the outputs, or compares them with those that the other side saved."""
    import numpy as np

    found = [np.asarray(output) for output in outputs]
    inexact = [each for each in found if each.dtype.kind in "fc" or "float" in each.dtype.name]
    result: Message = {"elements": sum(each.size for each in found)}
    result["not_finite"] = sum(int((~np.isfinite(each)).sum()) for each in inexact)
    if not expected:
        replay.save_inputs(directory / OUTPUTS, found)
        return result
    right = replay.load_inputs(Path(expected))
    if [(a.shape, a.dtype) for a in found] != [(a.shape, a.dtype) for a in right]:
        return result | {"wrong": result["elements"], "difference": "their shapes or types differ"}
    wrong = sum(int(replay.wrong_elements(a, b).sum()) for a, b in zip(found, right, strict=True))
    return result | {"wrong": wrong, "difference": replay.difference(found, right, "the base's")}
