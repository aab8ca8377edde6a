"""Runs jaxci's jobs from Python. docs/python-api.md has examples.

A function here returns a `Result` whenever the job has one, also a red one, and raises
`JaxciError` if it could not get that far. None prints anything, and each can be called from any
thread. Relative paths start in the current directory.

Each job takes `environment`, variables to set over those of this process, such as `JAXCI_*`
settings, and `listener`, which receives its progress.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from jaxci.bazel_test import job as bazel_test_job
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.bench import job as bench_job
from jaxci.bench.request import ComparisonRequest
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.errors import BuildError, JaxciError, MachineError, RemoteError, UsageError
from jaxci.host.listener import Counts, Listener, listening
from jaxci.job.configuration import configure, withdraw_stale_reports
from jaxci.model import MULTI, SINGLE
from jaxci.results.envelope import Result, Variant
from jaxci.results.locations import WRITING_COMMANDS
from jaxci.suite import job as suite_job
from jaxci.suite.backend import parse_plugin
from jaxci.suite.request import SuiteRequest
from jaxci.workflows.slurm import job as slurm_job
from jaxci.workflows.stored import load_result

__all__ = [
    "BuildError",
    "Counts",
    "JaxciError",
    "Listener",
    "MachineError",
    "RemoteError",
    "Result",
    "UsageError",
    "Variant",
    "compare_benchmarks",
    "load",
    "run_suite",
    "run_tests",
]

StrPath = str | os.PathLike[str]
_Value = TypeVar("_Value")


def run_suite(
    paths: StrPath | Sequence[StrPath] = (),
    *,
    python: StrPath | None = None,
    plugin: str | None = None,
    platform: str | None = None,
    expected: StrPath | None = None,
    update_golden: bool = False,
    skip: StrPath | None = None,
    flaky: StrPath | None = None,
    jobs: int | None = None,
    timeout: float = SuiteRequest().timeout,
    shard: str = "1/1",
    slurm: int | None = None,
    pytest_args: Sequence[str] = (),
    results_dir: StrPath | None = None,
    environment: Mapping[str, str] | None = None,
    listener: Listener | None = None,
) -> Result[Any]:
    """Runs a pytest suite, as `jaxci suite` does with the flags of the same names.

    `plugin` is `NAME=LIBRARY`, and `shard` is `K/N`.
    """
    with _job_of(("suite",), results_dir, environment, listener) as config:
        request = SuiteRequest(
            paths=_words(paths),
            arguments=_words(pytest_args),
            python=os.fspath(python) if python else None,
            plugin=_checked("plugin", plugin, parse_plugin) if plugin else None,
            platform=platform,
            expected=_path(expected),
            update_golden=update_golden,
            skip=_path(skip),
            flaky=_path(flaky),
            jobs=None if jobs is None else _checked("jobs", jobs, values.count),
            timeout=_checked("timeout", timeout, values.seconds),
            shard=_checked("shard", shard, values.shard),
            results_dir=_path(results_dir),
        )
        if slurm is not None:
            shards = _checked("slurm", slurm, values.count)
            return slurm_job.run_on_slurm(config, slurm_job.SlurmRequest(request, shards))
        return suite_job.run_suite(config, request)


def run_tests(
    targets: str | Sequence[str] = (),
    *,
    phase: str | None = None,
    bazel_flags: Sequence[str] = (),
    results_dir: StrPath | None = None,
    environment: Mapping[str, str] | None = None,
    listener: Listener | None = None,
    sanitizer: str | None = None,
    coverage: bool = False,
    coverage_floor: float | None = None,
) -> Result[Any]:
    """Runs Bazel tests, as `jaxci test` does. `phase` is `single` or `multi`, or None for both."""
    with _job_of(("test",), results_dir, environment, listener) as config:
        if phase not in (None, SINGLE, MULTI):
            raise UsageError(f"There is no phase {phase!r}.", f"Give {SINGLE!r} or {MULTI!r}.")
        request = BazelTestRequest(
            targets=_words(targets),
            phases=[phase] if phase else [SINGLE, MULTI],
            flags=_words(bazel_flags),
            results_dir=_path(results_dir),
            sanitizer=sanitizer,
            coverage=coverage,
            coverage_floor=coverage_floor,
        )
        return bazel_test_job.run_tests(config, request)


def compare_benchmarks(
    targets: StrPath | Sequence[StrPath] = (),
    *,
    base: str | Variant | None = None,
    head: str | Variant | None = None,
    budget: float | None = None,
    python: StrPath | None = None,
    results_dir: StrPath | None = None,
    environment: Mapping[str, str] | None = None,
    listener: Listener | None = None,
) -> Result[Any]:
    """Compares two variants' benchmarks, as `jaxci bench ab` does.

    A side is a git revision or a `Variant`. By default the head is the work tree, and the base is
    its merge base with the main branch. `budget` is the seconds to spend on measuring.
    """
    with _job_of(("bench", "ab"), results_dir, environment, listener) as config:
        request = ComparisonRequest(
            targets=_words(targets),
            base=base if isinstance(base, Variant) else Variant(base),
            head=head if isinstance(head, Variant) else Variant(head),
            budget=None if budget is None else _checked("budget", budget, values.seconds),
            python=os.fspath(python) if python else None,
            results_dir=_path(results_dir),
        )
        return bench_job.compare_benchmarks(config, request)


def load(directory: StrPath) -> Result[Any]:
    """Reads the result of any job from its results directory, whichever jaxci wrote it."""
    return load_result(Path(directory).absolute())


@contextmanager
def _job_of(
    command: tuple[str, ...],
    results_dir: StrPath | None,
    environment: Mapping[str, str] | None,
    listener: Listener | None,
) -> Iterator[Config]:
    """Yields a job's configuration. After an error, removes the reports of an earlier run."""
    variables, started = {**os.environ, **(environment or {})}, time.time()
    with listening(listener or Listener()):
        try:
            yield configure(variables, Path.cwd())
        except JaxciError as error:
            default = WRITING_COMMANDS[command]
            withdraw_stale_reports(variables, _path(results_dir), default, started, str(error))
            raise


def _path(path: StrPath | None) -> Path | None:
    return Path(path).absolute() if path else None


def _words(given: StrPath | Sequence[StrPath]) -> list[str]:
    """A string is one word, not a sequence of letters."""
    words = [given] if isinstance(given, (str, os.PathLike)) else given
    return [os.fspath(word) for word in words]


def _checked(name: str, value: object, parse: Callable[[str], _Value]) -> _Value:
    """Applies the command line's rule for the flag of that name."""
    try:
        return parse(str(value))
    except ValueError as expected:
        raise UsageError(f"{name}={value!r} is not {expected}.", "Correct it.") from None
