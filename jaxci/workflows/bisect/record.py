"""What a bisection stores: its request and runs for `--resume`, and its findings."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from jaxci.model import Problem
from jaxci.results.verdict import Verdict

BISECTION, JOURNAL = "bisect.json", "runs.json"
WHOLE_JOB = "(the job)"  # In place of a test's id, for a failure that is no single test's.
PASS = ""  # In place of a cause of failure.


class Over(StrEnum):
    COMMITS = "commits"
    XLA = "xla"
    JAX = "jax"


class Point(Struct, frozen=True, omit_defaults=True):
    """A variant that a search can run. Without a commit, it is the work tree as it is."""

    commit: str | None = None
    xla: str | None = None
    jax: str | None = None
    patches_of: str | None = None  # A commit whose patches for XLA are tried besides its own.


class Tally(NamedTuple):
    """A test's attempts that failed with the cause being searched for, and those that passed."""

    failed: int = 0
    passed: int = 0

    @property
    def total(self) -> int:
        return self.failed + self.passed

    @property
    def failure_rate(self) -> float:
        return self.failed / (self.total or 1)

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.failed + other.failed, self.passed + other.passed)


class Failure(Struct, frozen=True):
    """A test that fails at the bad end."""

    test: str
    cause: str
    selector: str = ""  # The path or target that runs it alone. Empty if only the whole job does.
    others: int = 0  # How many more tests fail with this cause and are not searched for.
    seconds: float = 0.0  # What one attempt takes.
    message: str = ""  # As the test gave it, with the numbers and names that a cause leaves out.


class JobRun(Struct, omit_defaults=True):
    """One run of the job."""

    point: Point
    outcomes: dict[str, list[str]] = {}  # For each test, each attempt's cause of failure, or PASS.
    narrowed: bool = False  # Whether it ran only the tests being searched for.
    problem: str = ""  # Why tests have no outcome, such as a broken build.
    searched_for: str = ""  # The test for which it ran. The others only ran with it.
    seconds: float = 0.0
    directory: str = ""
    patches: list[str] = []  # Those that applied to its XLA.
    failures: list[Failure] = []  # Only in a run of the whole job that looks for failures.

    @property
    def is_unbuilt(self) -> bool:
        return self.outcomes == {WHOLE_JOB: [self.problem]} and bool(self.problem)

    def tally(self, failure: Failure) -> Tally:
        causes = self.outcomes.get(failure.test, [])
        return Tally(causes.count(failure.cause), causes.count(PASS))


class Plan(Struct):
    """A request with its ends resolved, so that a resumed search is the same after new commits."""

    job: tuple[str, ...]
    good: Point
    bad: Point
    directory: str  # Where the job starts, relative to the repository.
    build: str = ""
    environment: dict[str, str] = {}
    test: str | None = None  # The only test, class or file to search for.
    failures: list[Failure] = []  # Empty if the first run at the bad end is to find them.


class Journal(Struct):
    plan: Plan
    runs: list[JobRun] = []
    lacks_secrets: bool = False  # Whether the plan had credentials, which are left out here.
    format: int = 1


class Step(Struct):
    """A commit or release that the search ran."""

    over: Over
    name: str
    title: str
    position: int  # From 0, the good end, to the number of candidates, the bad end.
    result: str  # "good", "bad" or "skipped"
    runs: int
    failed: int
    passed: int
    reason: str  # Why it was skipped.
    directory: str  # Its last run's results, relative to the bisection's.


class Search(Struct):
    """One search between two ends."""

    over: Over  # What the culprit, or else the first suspect, is.
    good: str
    bad: str
    candidates: int
    culprit: str | None  # None if only a range is known.
    suspects: list[str]
    titles: dict[str, str]  # Of the first suspects.
    steps: list[Step]
    notes: list[str]
    repeat: list[str]  # The commands that show the failure on the culprit, or the last suspect.


class Finding(Struct):
    """The tests that began to fail together, with one cause."""

    cause: str
    tests: list[str]
    others: int
    searches: list[Search]  # A second one follows a pin of XLA that the first one's culprit moved.
    message: str = ""  # That of the first test, at the bad end.

    @property
    def answer(self) -> Search:
        """The deepest search that names a culprit, else the first."""
        return next((s for s in reversed(self.searches) if s.culprit), self.searches[0])


class Bisection(Struct):
    """`culprit`, `suspects` and `steps` are those of the first finding."""

    verdict: Verdict
    culprit: str | None
    suspects: list[str]
    steps: list[Step]
    findings: list[Finding]
    job: str
    runs: int
    notes: list[str] = []
    problems: list[Problem] = []
    format: int = 1
