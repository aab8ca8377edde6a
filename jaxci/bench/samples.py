"""Raw benchmark samples, kept by process, and the files that hold them."""

import json
import math
import re
import statistics
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from jaxci.bench.compiled import Amount, Compiled
from jaxci.errors import UsageError
from jaxci.results.verdict import Verdict
from jaxci.text import read_text

SAMPLES = "benchmarks.json"
FORMAT = 1
MAX_BYTES = 256 << 20
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_MACHINE_KEYS = ("host_name", "num_cpus", "library_build_type")
_NOT_COUNTERS = (
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index"),
    *("threads", "iterations", "real_time", "cpu_time"),
)


class Process(Struct, omit_defaults=True):
    seconds: list[float]  # For one iteration, in each slice or repetition.
    counters: dict[str, float] = {}
    compile_seconds: Amount = 0.0  # Of XLA, in the set-up and the first iteration.
    recompilations: Amount = 0.0  # For each timed iteration.


class Benchmark(Struct, omit_defaults=True):
    processes: list[Process] = []
    error: str = ""
    declined: bool = False  # The error is Python's skip_with_error, its only way to skip.
    skipped: str = ""
    compiled: Compiled | None = None

    @property
    def is_broken(self) -> bool:
        return bool(self.error) and not self.declined

    def seconds(self) -> float:
        return statistics.median(statistics.median(p.seconds) for p in self.processes)

    def compile_seconds(self) -> float:
        return statistics.median(p.compile_seconds for p in self.processes)

    def recompilations(self) -> float:
        return statistics.fmean(p.recompilations for p in self.processes)


class Samples(Struct, kw_only=True):
    jaxci_benchmarks: int = FORMAT
    commit: str | None = None
    dirty: bool = False
    committed: tuple[int, int] = (0, 0)  # The commit's time, then its depth, for sorting.
    started: float = 0.0
    machine: dict[str, str] = {}
    software: dict[str, str] = {}
    pairing: str = ""  # Two files with the same one were measured together, process by process.
    benchmarks: dict[str, Benchmark] = {}

    def verdict(self) -> Verdict:
        found = self.benchmarks.values()
        if any(benchmark.is_broken for benchmark in found):
            return Verdict.FAILED
        return Verdict.PASSED if any(each.processes for each in found) else Verdict.NOTHING_RAN

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def read_samples(path: Path) -> Samples:
    """Reads a file of jaxci's, or Google Benchmark's JSON, which counts as one process."""
    try:
        document = json.loads(read_text(path, MAX_BYTES))  # Unlike msgspec, this takes NaN.
        if not isinstance(document, dict) or "benchmarks" not in document:
            raise ValueError("it has no `benchmarks`")
        if "jaxci_benchmarks" not in document:
            return from_google_benchmark(document)
        if document["jaxci_benchmarks"] != FORMAT:
            raise UsageError(f"{path} has an unknown format.", "Read it with a newer jaxci.")
        return _checked(msgspec.convert(document, Samples))
    except (ValueError, msgspec.ValidationError, RecursionError, OverflowError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise UsageError(
            f"{path} is not a benchmark result: {reason}.",
            "Give the JSON of `jaxci bench run`, or the whole of a --benchmark_out file.",
        ) from None


def is_usable(value: float) -> bool:
    return math.isfinite(value) and value > 0


def _checked(samples: Samples) -> Samples:
    for name, benchmark in samples.benchmarks.items():
        if not all(p.seconds and all(map(is_usable, p.seconds)) for p in benchmark.processes):
            raise ValueError(f"{name} has a process with no time, or with an impossible one")
    return samples


class _Row(Struct):
    name: str
    run_name: str = ""
    family_index: int = 0
    per_family_instance_index: int = 0
    run_type: str = ""
    aggregate_name: str = ""
    real_time: float | None = None
    time_unit: str = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


def numbered(name: str, number: int) -> str:
    """The name of a benchmark that is the `number`th of its program to be called so."""
    return f"{name}#{number}" if number > 1 else name


def from_google_benchmark(document: dict[str, Any]) -> Samples:
    raw = document["benchmarks"]
    groups: dict[str, dict[str, list[tuple[_Row, dict[str, Any]]]]] = {}
    namesakes: dict[str, list[tuple[int, int]]] = {}
    for row, fields in zip(msgspec.convert(raw, list[_Row]), raw, strict=True):
        name, aggregate = row.run_name or row.name, row.aggregate_name
        old = re.fullmatch(r"(.*)_(mean|median|stddev|cv|BigO|RMS)", row.name, re.DOTALL)
        if old and not aggregate and row.run_type != "iteration":
            name, aggregate = old[1], old[2]
        if aggregate in ("", "median", "mean"):
            known = namesakes.setdefault(name, [])
            if (identity := (row.family_index, row.per_family_instance_index)) not in known:
                known.append(identity)
            name = numbered(name, known.index(identity) + 1)
            groups.setdefault(name, {}).setdefault(aggregate, []).append((row, fields))
    context = msgspec.convert(document.get("context", {}), dict[str, Any])
    return Samples(
        machine={key: str(context[key]) for key in _MACHINE_KEYS if key in context},
        benchmarks={
            name: _benchmark(kinds.get("") or kinds.get("median") or kinds["mean"])
            for name, kinds in groups.items()
        },
    )


def _benchmark(rows: list[tuple[_Row, dict[str, Any]]]) -> Benchmark:
    seconds = []
    for row, _ in rows:
        if row.error_occurred:
            return Benchmark(error=row.error_message or "an error")
        if row.skipped:
            return Benchmark(skipped=row.skip_message or "no reason given")
        if row.time_unit not in _SECONDS:
            raise ValueError(f"{row.name} has the unknown time unit {row.time_unit!r}")
        seconds.append((row.real_time or 0) * _SECONDS[row.time_unit])
    if not any(map(is_usable, seconds)):
        return Benchmark(error=f"its time is {rows[0][0].real_time}")
    counters: dict[str, list[float]] = {}
    for key, value in [item for _, fields in rows for item in fields.items()]:
        if type(value) in (int, float) and math.isfinite(value) and key not in _NOT_COUNTERS:
            counters.setdefault(key, []).append(value)
    medians = {key: float(statistics.median(values)) for key, values in counters.items()}
    return Benchmark([Process(list(filter(is_usable, seconds)), medians)])


def merged(files: list[Samples]) -> Samples:
    """Joins the files of one side. A benchmark with an error in any of them has that error."""
    whole = msgspec.structs.replace(files[0], benchmarks={})
    whole.pairing = whole.pairing if len(files) == 1 else ""
    for name, found in [item for file in files for item in file.benchmarks.items()]:
        benchmark = whole.benchmarks.setdefault(name, Benchmark())
        benchmark.processes = [*benchmark.processes, *found.processes]
        if found.error and not benchmark.is_broken:
            benchmark.error, benchmark.declined = found.error, found.declined
        benchmark.compiled = benchmark.compiled or found.compiled
        benchmark.skipped = benchmark.skipped or found.skipped
    return whole
