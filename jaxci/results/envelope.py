"""The result that every job returns, whatever its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from jaxci.model import Problem
from jaxci.results.exit_codes import for_verdict
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict, judge

Details = TypeVar("Details", covariant=True)


class Kind(StrEnum):
    BAZEL_TEST = "test"
    SUITE = "suite"
    COMPILATION = "compilation"
    BENCHMARKS = "benchmarks"
    COMPARISON = "comparison"
    CALIBRATION = "calibration"
    WHEELS = "wheels"
    XLA_BUILD = "xla_build"
    NIGHT = "night"
    BISECTION = "bisection"
    MATRIX = "matrix"


class Variant(NamedTuple):
    """What a job runs on. A field that is None means whatever the work tree or settings give."""

    commit: str | None = None  # Any git revision in a request, and a hash in a result.
    xla: str | None = None
    jax: str | None = None
    python: str | None = None
    environment: Mapping[str, str] = {}

    @staticmethod
    def found(commit: str | None, software: Mapping[str, str]) -> "Variant":
        """The variant that a finished job recorded."""
        return Variant(commit, software.get("xla"), software.get("jax"), software.get("python"))


@dataclass(frozen=True)
class Result(Generic[Details]):
    kind: Kind
    verdict: Verdict
    details: Details = field(repr=False)  # The job's own part, such as a run or a comparison.
    directory: Path | None = None  # Where its files are.
    variant: Variant = Variant()  # noqa: RUF009
    context: Mapping[str, str] = field(default_factory=dict)  # Versions and backend, by name.
    problems: Sequence[Problem] = ()  # What went wrong that is no single test's fault.

    @property
    def exit_code(self) -> int:
        """What the command line exits with for this result."""
        return int(for_verdict(self.verdict))


def result_of_run(run: Run, directory: Path) -> Result[Run]:
    kind, software = Kind.SUITE if run.suite else Kind.BAZEL_TEST, run.context.software
    kind = Kind.COMPILATION if run.compilation else kind
    variant = Variant.found(run.context.commit, software)
    return Result(kind, judge(run), run, directory, variant, software, tuple(run.problems))
