"""What the benchmark jobs are asked to do. Relative paths are relative to `Config.cwd`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.results.envelope import Variant

TIMEOUT, BUDGET = 600, 120  # Seconds.
PROCESSES, COMPARISONS = 3, 20
MARGIN = 2  # Where there is no interval, only a ratio beyond this counts as a change.
WILDCARDS = ("...", ":all", ":*", ":all-targets")


class BenchmarkRequest(NamedTuple):
    """`jaxci bench run`."""

    targets: Sequence[str] = ()  # Bazel patterns and files. The default is in jaxci.toml.
    filter: str = ""  # A regular expression for names. A leading minus inverts it.
    python: str | None = None
    devices: int | str | None = None  # A count or `all`. The default is what the targets need.
    timeout: float = TIMEOUT  # For a start or one iteration.
    bazel_flags: Sequence[str] = ()
    results_dir: Path | None = None
    processes: int = PROCESSES
    backend: str = ""  # A plugin's name. Its results have a history of their own.


class ComparisonRequest(NamedTuple):
    """`jaxci bench ab`. The fields that `BenchmarkRequest` also has mean the same."""

    targets: Sequence[str] = ()
    # Without a commit, the base is the merge base with main, if nothing else differs.
    base: Variant = Variant()
    head: Variant = Variant()  # Without a commit: the work tree, as it is.
    budget: float | None = BUDGET  # Seconds for measuring, after the builds. None is the default.
    allow_identical: bool = False  # `--aa`. The base then defaults to the head's code.
    filter: str = ""
    python: str | None = None  # For a side that names none.
    devices: int | str | None = None
    timeout: float = TIMEOUT
    bazel_flags: Sequence[str] = ()
    results_dir: Path | None = None


class CalibrationRequest(NamedTuple):
    """`jaxci bench calibrate`: one comparison, repeated. Its sides may be identical."""

    comparison: ComparisonRequest = ComparisonRequest()
    comparisons: int = COMPARISONS


def is_bazel_pattern(target: str, directory: Path) -> bool:
    """Any other target is a file, relative to `directory`."""
    return (
        target.startswith(("//", "@", ":"))
        or target.endswith(WILDCARDS)
        or (":" in target and not (directory / target).exists())
    )
