"""What differs between two nights."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from jaxci.bench.history import read_history
from jaxci.bench.rows import Rules
from jaxci.model import Outcome
from jaxci.results.changes import Change
from jaxci.results.directory import CELLS
from jaxci.results.night import Night
from jaxci.results.run import Run


def step_changes(earlier: Night, now: Night) -> Iterator[Change]:
    before = {step.name: step for step in earlier.steps}
    for step in now.steps:
        if step.name not in before:
            yield Change(step.name, f"is new, and {step.word}", step.status != 0)
        elif before[step.name].status != step.status:
            what = f"{step.word}; last night: {before[step.name].word}"
            yield Change(step.name, what, step.status != 0)
    for name in before.keys() - {step.name for step in now.steps}:
        yield Change(name, "is no longer a step", False)


def benchmark_shifts(directory: Path, rules: Rules) -> dict[str, bool]:
    """Each lasting change in a benchmark's time, in words, and whether it is a slowdown."""
    histories = {"": directory} | {f" [{path.name}]": path for path in directory.glob(f"{CELLS}/*")}
    return {
        f"{series.name}{cell} at {step.commits}": step.ratio > 1
        for cell, history in histories.items()
        for series in read_history(history, re.compile(""), rules).series
        for step in series.steps
    }


def changed_benchmarks(before: dict[str, bool], now: dict[str, bool]) -> Iterator[Change]:
    for is_bad, what in ((True, "became slower"), (False, "became faster")):
        if names := [name for name, worse in now.items() if worse == is_bad and name not in before]:
            yield Change("benchmarks", what, is_bad, names)


def rates_by_file(run: Run) -> dict[str, tuple[int, int]]:
    passed = Counter(r.planned.test for r in run.results() if r.outcome is Outcome.PASSED)
    ran = passed + Counter(r.planned.test for r in run.results() if r.outcome.is_failure)
    return {file: (passed[file], count) for file, count in ran.items()}
