"""`night.json`: how a nightly run went. A night counts only once it has this file."""

from pathlib import Path

from msgspec import Struct

from jaxci.host.stored import read_stored
from jaxci.results.changes import Change
from jaxci.results.envelope import Kind, Result, Variant
from jaxci.results.exit_codes import worst_verdict

NIGHT = "night.json"
FORMAT = 1


class StepResult(Struct):
    name: str
    status: int | None  # None if it was not run.
    seconds: float = 0.0
    summary: str = ""

    @property
    def word(self) -> str:
        return {None: "not run", 0: "passed"}.get(self.status, f"failed (exit {self.status})")


class Rates(Struct):
    """One night's suites: for each file, how many tests passed and how many ran."""

    night: str
    files: dict[str, tuple[int, int]]


class Culprit(Struct):
    """What a bisection of a red step found."""

    step: str
    name: str | None  # A commit or a release. None if only a range is known.
    answer: str  # The same in words.
    cause: str
    tests: list[str]
    repeat: str
    directory: str  # The bisection's results, relative to the night's.


class FlakySuggestion(Struct):
    step: str
    test: str
    line: str  # For the list that `jaxci suite --flaky` takes.


class Night(Struct):
    format: int
    name: str
    previous: str | None  # None on a first night.
    commit: str | None
    devices: list[str] = []
    steps: list[StepResult] = []
    changes: list[Change] = []
    notes: list[str] = []
    golden_lists: list[str] = []  # The steps whose lists it hands on.
    build: str = ""  # The night that made the build which it hands on.
    rates: list[Rates] = []  # Of earlier nights too.
    culprits: list[Culprit] = []
    flaky: list[FlakySuggestion] = []

    @property
    def passed(self) -> bool:
        return all(step.status == 0 for step in self.steps)


def result_of_night(night: Night, directory: Path) -> Result[Night]:
    verdict = worst_verdict([step.status for step in night.steps if step.status is not None])
    return Result(Kind.NIGHT, verdict, night, directory, Variant(night.commit))


def read_night(directory: Path) -> Night:
    advice = "Restore it, or start again without a baseline with --first-night."
    return read_stored(directory / NIGHT, Night, advice, FORMAT)
