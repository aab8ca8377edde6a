"""Comparing results that are already in files."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxci.bench.comparison import Comparison, Rules, compare, machine_warnings
from jaxci.bench.samples import Samples, merged, read_samples
from jaxci.errors import UsageError


def compare_files(
    base: Sequence[Path], head: Sequence[Path], wanted: re.Pattern[str], rules: Rules
) -> Comparison:
    files = [_read_all(paths) for paths in (base, head)]
    sides = [merged(side) for side in files]
    for side in sides:
        side.benchmarks = {k: v for k, v in side.benchmarks.items() if wanted.search(k)}
    comparison = compare(sides[0], sides[1], rules)
    comparison.notes[:0] = machine_warnings([*files[0], *files[1]])
    return comparison


def _read_all(paths: Sequence[Path]) -> list[Samples]:
    found = [
        f for path in paths for f in (sorted(path.glob("*.json")) if path.is_dir() else [path])
    ]
    if not found:
        raise UsageError(f"{paths[0]} holds no JSON file.", "Name benchmark results.")
    # A copy of a file is no further evidence, and would make the noise look like none.
    return list({(samples := read_samples(path)).encode(): samples for path in found}.values())
