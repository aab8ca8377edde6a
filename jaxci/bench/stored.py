"""Reads stored benchmark results, and gives each kind its `Result`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from jaxci.bench.calibration import CALIBRATION, Calibration, round_file
from jaxci.bench.comparison import COMPARISON, Comparison, Side, compare, machine_warnings, overall
from jaxci.bench.rows import Rules
from jaxci.bench.samples import SAMPLES, Samples, merged, read_samples
from jaxci.errors import UsageError
from jaxci.host.stored import read_stored
from jaxci.results.envelope import Kind, Result, Variant
from jaxci.results.verdict import Verdict

_T = TypeVar("_T")
_ADVICE = "Run the job again."


def read_result(directory: Path) -> Result[Comparison | Calibration | Samples] | None:
    """What the job that wrote `directory` returned, or None if it holds no benchmark result."""
    if (path := directory / COMPARISON).exists():
        return comparison_result(read_stored(path, Comparison, _ADVICE), directory)
    if (path := directory / CALIBRATION).exists():
        first = directory / round_file(1, "head")
        head = read_samples(first) if first.exists() else Samples()
        return calibration_result(read_stored(path, Calibration, _ADVICE), head, directory)
    if (path := directory / SAMPLES).exists():
        return samples_result(read_samples(path), directory)
    return None


def samples_result(samples: Samples, directory: Path) -> Result[Samples]:
    return _result(Kind.BENCHMARKS, samples.verdict(), samples, samples, directory)


def comparison_result(comparison: Comparison, directory: Path | None = None) -> Result[Comparison]:
    return _result(
        Kind.COMPARISON, overall(comparison.rows), comparison, comparison.head, directory
    )


def calibration_result(found: Calibration, head: Samples, directory: Path) -> Result[Calibration]:
    verdict = Verdict.PASSED if found.trustworthy else Verdict.FAILED
    return _result(Kind.CALIBRATION, verdict, found, head, directory)


def _result(
    kind: Kind, verdict: Verdict, details: _T, head: Side | Samples, directory: Path | None
) -> Result[_T]:
    """Wraps `details` in a Result, whose variant and context are those of the head."""
    variant = Variant.found(head.commit, head.software)
    return Result(kind, verdict, details, directory, variant, head.machine | head.software)


def compare_files(
    base: Sequence[Path], head: Sequence[Path], name_filter: re.Pattern[str], rules: Rules
) -> Comparison:
    files = [_read_all(paths) for paths in (base, head)]
    sides = [merged(side) for side in files]
    for side in sides:
        side.benchmarks = {k: v for k, v in side.benchmarks.items() if name_filter.search(k)}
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
