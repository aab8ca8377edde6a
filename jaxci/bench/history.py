"""Stores results by machine and commit, and finds lasting changes of level in them.

Each run is a file of its own that is never changed, so writers need no lock.
"""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from msgspec import Struct

from jaxci.bench.rows import (
    COMPILE_TIME,
    LEAST_COMPILE_SECONDS,
    MEMORY,
    TIME,
    Rules,
    label_of,
    shown_value,
)
from jaxci.bench.samples import SAMPLES, Benchmark, Samples, read_samples
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.host.files import write_atomically
from jaxci.host.git import is_commit
from jaxci.report.tables import table
from jaxci.results.verdict import Verdict
from jaxci.text import plural

_LASTING, _WINDOW = 3, 6  # Commits on each side of a step: the fewest, and the most that are used.
_DEVIATIONS = 5


class LevelShift(Struct):
    before: str  # The last commit at the old level.
    after: str
    ratio: float
    metric: str = TIME

    @property
    def word(self) -> str:
        worse, better = ("larger", "smaller") if self.metric == MEMORY else ("slower", "faster")
        return worse if self.ratio > 1 else better

    @property
    def commits(self) -> str:
        return f"{self.before[:12]}..{self.after[:12]}"


class Series(Struct):
    machine: str
    name: str
    commits: list[str]
    seconds: list[float]  # Or bytes, if the metric is memory.
    steps: list[LevelShift] = []
    metric: str = TIME


class History(Struct):
    machines: dict[str, dict[str, str]]
    series: list[Series]
    notes: list[str]
    format: int = 1

    def verdict(self) -> Verdict:
        return Verdict.PASSED if self.series else Verdict.NOTHING_RAN

    def text(self) -> str:
        lines = []
        for machine, facts in self.machines.items():
            found = [series for series in self.series if series.machine == machine]
            commits = plural(
                len({commit for series in found for commit in series.commits}), "commit"
            )
            count = plural(sum(series.metric == TIME for series in found), "benchmark")
            lines.append(f"{', '.join(facts.values())}: {count}, {commits}")
            rows = [
                [
                    f"  {step.word}",
                    series.name,
                    f"{step.ratio:.3f}",
                    step.commits,
                    f"now {shown_value(series.metric, series.seconds[-1])}",
                ]
                for series in found
                for step in series.steps
            ]
            lines += table(rows) if rows else ["No lasting step."]
        return "\n".join([*(lines or ["No results."]), *(f"Note: {note}" for note in self.notes)])


def history_directory(config: Config) -> Path:
    default = config.settings.cache_dir / "bench-history" / digest(str(config.root))
    return config.settings.bench_history or default


def update_history(
    config: Config, directory: Path | None, results: Sequence[Path], name_filter: re.Pattern[str]
) -> History:
    """Adds results of `bench run`, as files or directories, and then reads the history."""
    directory = directory or history_directory(config)
    for samples in [read_samples(path / SAMPLES if path.is_dir() else path) for path in results]:
        add(directory, samples)
    return read_history(directory, name_filter, Rules(config.project.bench))


def is_history(directory: Path) -> bool:
    return any(directory.glob(f"{'[0-9a-f]' * 12}/*.json"))


def add(directory: Path, samples: Samples) -> Path:
    """Stores the samples in the history. Adding the same ones again changes nothing."""
    if not samples.commit or not is_commit(samples.commit) or samples.dirty:
        raise UsageError(
            "History needs results of a commit, and these have none or had uncommitted changes.",
            "Add what `jaxci bench run` wrote in a clean git work tree.",
        )
    data = samples.encode()
    path = directory / _machine_of(samples) / f"{samples.commit[:12]}-{digest(data.decode())}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)
    return path


def _machine_of(samples: Samples) -> str:
    return digest(*(f"{key}={value}" for key, value in sorted(samples.machine.items())))[:12]


def read_history(directory: Path, name_filter: re.Pattern[str], rules: Rules) -> History:
    history = History({}, [], [])
    times: dict[tuple[str, str, str], dict[str, list[float]]] = {}
    age: dict[str, tuple[int, int, float]] = {}
    for path in sorted(directory.glob("*/*.json")):
        try:
            samples = read_samples(path)
        except UsageError as error:
            history.notes.append(f"{error.problem} It is left out.")
            continue
        machine, commit = _machine_of(samples), samples.commit or ""
        history.machines[machine] = samples.machine
        age.setdefault(commit, (*samples.committed, samples.started))
        for name, found in samples.benchmarks.items():
            if found.processes and not found.error and name_filter.search(name):
                for metric, value in _measures(found).items():
                    by_commit = times.setdefault((machine, name, metric), {})
                    by_commit.setdefault(commit, []).append(value)
    for (machine, name, metric), by_commit in sorted(times.items()):
        commits = sorted(by_commit, key=age.__getitem__)
        seconds = [statistics.median(by_commit[commit]) for commit in commits]
        if metric == COMPILE_TIME and max(seconds) < LEAST_COMPILE_SECONDS:
            continue
        effect = math.log1p(rules.threshold(name, metric))
        found_steps = steps([math.log(value) for value in seconds], effect)
        named = [
            LevelShift(commits[at - 1], commits[at], math.exp(size), metric)
            for at, size in found_steps
        ]
        history.series.append(
            Series(machine, label_of(name, metric), commits, seconds, named, metric)
        )
    return history


def _measures(found: Benchmark) -> dict[str, float]:
    memory = found.compiled.peak_memory if found.compiled else 0
    values = {TIME: found.seconds(), COMPILE_TIME: found.compile_seconds(), MEMORY: memory}
    return {metric: value for metric, value in values.items() if value > 0}


def steps(levels: Sequence[float], effect: float) -> Iterator[tuple[int, float]]:
    """The first index and the size of each lasting change. Medians keep spikes from counting."""
    if len(levels) < 2 * _LASTING:
        return
    # The spread of the differences is the noise alone: a step or a drift hardly adds to it.
    noise = statistics.median(abs(b - a) for a, b in pairwise(levels)) / 0.954
    sizes = {at: _size_at(levels, at, effect, noise) for at in range(1, len(levels))}
    for sign, group in groupby(sizes, key=lambda at: (sizes[at] > 0) - (sizes[at] < 0)):
        if sign and (near := list(group)):
            around = slice(max(0, near[0] - _WINDOW), near[-1] + _WINDOW)
            at = min(
                near, key=lambda at: _misfit(levels[around.start : at], levels[at : around.stop])
            )
            if _LASTING <= at <= len(levels) - _LASTING:
                yield at, sizes[at]


def _size_at(levels: Sequence[float], at: int, effect: float, noise: float) -> float:
    before, after = levels[max(0, at - _WINDOW) : at], levels[at : at + _WINDOW]
    size = statistics.median(after) - statistics.median(before)
    chance = _DEVIATIONS * 1.25 * noise * math.sqrt(1 / len(before) + 1 / len(after))
    # A drift moves the medians as well, but not the neighbours as much.
    nearest = statistics.median(after[:_LASTING]) - statistics.median(before[-_LASTING:])
    return size if abs(size) > max(effect, chance) and nearest / size > 0.7 else 0.0


def _misfit(*parts: Sequence[float]) -> float:
    return sum(abs(value - statistics.median(part)) for part in parts for value in part)
