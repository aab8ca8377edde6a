"""Each test's outcome on each night. A night keeps one such file for each of its steps."""

from enum import StrEnum
from pathlib import Path
from statistics import median

from msgspec import Struct

from jaxci.host.cache import digest
from jaxci.host.stored import read_stored
from jaxci.results.changes import case_of, conditions_of
from jaxci.results.run import Run, TestResult

MAX_NIGHTS = 90
_MAX_DURATIONS = 10


class Mark(StrEnum):
    """A test's outcome on one night, as one character."""

    PASSED = "."
    FLAKY = "~"
    FAILED = "F"
    ERRORED = "E"
    CRASHED = "C"
    TIMED_OUT = "T"
    BUILD_FAILED = "B"
    SKIPPED = "s"
    NOT_RUN = "_"

    @property
    def word(self) -> str:
        return self.name.lower()


_PASSES = Mark.PASSED + Mark.FLAKY
_UNTRIED = Mark.SKIPPED + Mark.NOT_RUN


class RecordedNight(Struct, frozen=True, array_like=True):
    name: str
    conditions: str  # A digest of all that its tests ran on. Empty if that is not known.


class TestRecord(Struct, array_like=True, gc=False):
    id: str  # The latest, since a generated test's number can change.
    marks: str  # One for each of the history's nights.
    seconds: tuple[float, ...] = ()  # Of the last nights on which it ran.


class TestSummary(Struct):
    step: str
    id: str
    marks: str
    outcome: str  # On the last night.
    failing_since: str | None  # The first night of the failures since its last pass.
    last_passed: str | None
    nights_run: int
    flaky_nights: int
    flake_rate: float
    seconds: float | None  # When it last ran.
    median_seconds: float | None


class OutcomeHistory(Struct):
    nights: list[RecordedNight] = []  # The oldest first.
    tests: dict[str, TestRecord] = {}  # By `case_of`.
    format: int = 1

    def add(self, night: str, run: Run) -> None:
        results = {case_of(run, result.id): result for result in run.results()}
        for case in results.keys() - self.tests.keys():
            self.tests[case] = TestRecord("", Mark.NOT_RUN * len(self.nights))
        self.nights = [*self.nights, RecordedNight(night, _digest_of(run))][-MAX_NIGHTS:]
        for case, record in self.tests.items():
            mark = _mark_of(result) if (result := results.get(case)) else Mark.NOT_RUN
            record.marks = (record.marks + mark)[-MAX_NIGHTS:]
            if result:
                record.id = result.id
            if result and mark not in _UNTRIED:
                record.seconds = (*record.seconds, round(result.last.seconds, 3))[-_MAX_DURATIONS:]
        kept = sorted(
            case for case, record in self.tests.items() if record.marks.strip(Mark.NOT_RUN)
        )
        self.tests = {case: self.tests[case] for case in kept}

    def summary(self, step: str, record: TestRecord) -> TestSummary:
        tried = [
            (n, m) for n, m in zip(self.nights, record.marks, strict=False) if m not in _UNTRIED
        ]
        passes = [number for number, (_, mark) in enumerate(tried) if mark in _PASSES]
        failing = tried[passes[-1] + 1 :] if passes else tried
        flakes = record.marks.count(Mark.FLAKY) + sum(
            # It failed, and passed on the next night although nothing had changed.
            tried[n - 1][1] not in _PASSES and tried[n - 1][0].conditions == tried[n][0].conditions
            for n in passes
            if n and tried[n][0].conditions
        )
        return TestSummary(
            step,
            record.id,
            record.marks,
            Mark(record.marks[-1]).word,
            failing_since=failing[0][0].name if failing else None,
            last_passed=tried[passes[-1]][0].name if passes else None,
            nights_run=len(tried),
            flaky_nights=flakes,
            flake_rate=round(flakes / len(tried), 4) if tried else 0.0,
            seconds=record.seconds[-1] if record.seconds else None,
            median_seconds=median(record.seconds) if record.seconds else None,
        )

    def __post_init__(self) -> None:
        for record in self.tests.values():
            if not self.nights or len(record.marks) != len(self.nights):
                raise ValueError(f"{record.id} does not have one outcome for each night")
            if record.marks.strip("".join(Mark)):
                raise ValueError(f"{record.id} has an unknown outcome")


def read_outcome_history(path: Path) -> OutcomeHistory:
    return read_stored(
        path, OutcomeHistory, "Delete it, and jaxci rebuilds it from the kept nights."
    )


def _mark_of(result: TestResult) -> Mark:
    return Mark.FLAKY if result.flaky else Mark[result.outcome.name]


def _digest_of(run: Run) -> str:
    """Files count by their contents, since each night has its build in another directory."""
    if not run.context.commit or run.context.dirty:
        return ""
    others = sorted(conditions_of(run).items())
    return digest(run.context.commit, repr(others), *sorted(run.loaded.values()))
