"""`night.json`: how a nightly run went. A night counts only once it has this file."""

from pathlib import Path

import msgspec
from msgspec import Struct

from jaxci.errors import UsageError
from jaxci.text import read_text

NIGHT = "night.json"
FORMAT = 1
_MAX_BYTES = 256 << 20


class StepResult(Struct):
    name: str
    status: int | None  # None if it was not run.
    seconds: float = 0.0
    summary: str = ""

    @property
    def word(self) -> str:
        return {None: "not run", 0: "passed"}.get(self.status, f"failed with {self.status}")


class Change(Struct):
    step: str
    what: str
    is_bad: bool
    names: list[str] = []


class Rates(Struct):
    """One night's suites: for each file, how many tests passed and how many ran."""

    night: str
    files: dict[str, tuple[int, int]]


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

    @property
    def passed(self) -> bool:
        return all(step.status == 0 for step in self.steps)


def read_night(directory: Path) -> Night:
    advice = "Restore it, or start again without a baseline with --first-night."
    try:
        night = msgspec.json.decode(read_text(directory / NIGHT, _MAX_BYTES), type=Night)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{directory / NIGHT} is damaged: {error}.", advice) from None
    if night.format != FORMAT:
        raise UsageError(f"{directory / NIGHT} has format {night.format}.", "Use a newer jaxci.")
    return night
