"""Reads the result of any job from its results directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxci.bench import stored as benchmarks
from jaxci.errors import UsageError, machine_error
from jaxci.results.directory import EVENTS
from jaxci.results.envelope import Result, result_of_run
from jaxci.results.events import read_run
from jaxci.results.night import NIGHT, read_night, result_of_night
from jaxci.workflows.bisect import report as bisection
from jaxci.workflows.matrix import report as matrix
from jaxci.xla import report as xla


def _read_run(directory: Path) -> Result[Any] | None:
    events = directory / EVENTS
    return result_of_run(read_run(events), directory) if events.exists() else None


def _read_night(directory: Path) -> Result[Any] | None:
    is_night = (directory / NIGHT).exists()
    return result_of_night(read_night(directory), directory) if is_night else None


def _read_wheels(directory: Path) -> Result[Any] | None:
    from jaxci.wheels import report  # Slow to import.

    return report.read_result(directory)


# A new kind of result gets a line here. Each returns None for a directory of another kind.
_READERS: tuple[Callable[[Path], Result[Any] | None], ...] = (
    xla.read_result,  # First, since a build of XLA can hold a run of its tests.
    _read_run,
    _read_night,
    benchmarks.read_result,
    _read_wheels,
    bisection.read_result,
    matrix.read_result,
)


def results_in(directory: Path) -> Path:
    """A nightly state directory stands for its last night."""
    return directory / "latest" if (directory / "latest" / NIGHT).is_file() else directory


def stored_result(directory: Path) -> Result[Any] | None:
    try:
        return next(filter(None, (read(results_in(directory)) for read in _READERS)), None)
    except OSError as error:
        raise machine_error(error) from error


def load_result(directory: Path) -> Result[Any]:
    if result := stored_result(directory):
        return result
    raise UsageError(
        f"{directory} holds no results of jaxci's.",
        "Name the directory of a test run, a benchmark, a build or a night.",
    )
