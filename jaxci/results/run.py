"""The state of a run and of each of its tests, built by applying the run's events in order."""

import shlex
from collections import Counter
from collections.abc import Callable
from operator import add
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple, replace

from jaxci.model import (
    ActionsCounted,
    Attempt,
    AttemptFinished,
    Cause,
    CompilingFor,
    ConfirmedWithoutCache,
    Context,
    CoverageMeasured,
    Event,
    Expectation,
    Expected,
    FilesLoaded,
    Interference,
    JaxUpgraded,
    ListFollowed,
    Notice,
    Outcome,
    Problem,
    ProgramCompiled,
    RunFinished,
    RunResumed,
    SoftwareFound,
    SuiteFound,
    TestPlanned,
)
from jaxci.results.identities import identity, split_identity

_T = TypeVar("_T")


class TestResult(Struct, gc=False):
    id: str
    planned: TestPlanned
    attempts: tuple[Attempt, ...] = ()
    expected: Expectation | None = None

    @property
    def rerun(self) -> str:
        if not self.planned.rerun_parts:
            return self.planned.rerun
        before, path, after = self.planned.rerun_parts
        # A test that is gone cannot be named, but running its file shows that it is.
        case = "" if self.outcome is Outcome.NOT_RUN else self.id.removeprefix(self.planned.test)
        return f"{before} {shlex.quote(path + case)} {after}".strip()

    @property
    def last(self) -> Attempt:
        return self.attempts[-1] if self.attempts else Attempt(Outcome.NOT_RUN)

    @property
    def outcome(self) -> Outcome:
        # An attempt that was interfered with says nothing about the test.
        return Outcome.NOT_RUN if self.last.interference else self.last.outcome

    @property
    def must_pass(self) -> bool:
        """Whether the golden list makes any outcome but a pass a regression."""
        if self.expected is Expectation.PASS_ANYWHERE:
            return not self.last.off_device
        return self.expected is Expectation.PASS

    @property
    def passed_only_alone(self) -> bool:
        """Whether it did not pass beside other tests, and then did in a process of its own."""
        if self.outcome is not Outcome.PASSED or not self.last.alone:
            return False
        counted = (None, Interference.PROCESS)
        return any(a.interference in counted and not a.alone for a in self.attempts[:-1])

    @property
    def flaky(self) -> bool:
        failed = any(a.outcome.is_failure and not a.interference for a in self.attempts)
        return failed and self.outcome is Outcome.PASSED and not self.last.overrules_cache

    @property
    def contention(self) -> bool:
        """Whether it passed after running out of memory on a device that it shared."""
        starved = any(a.interference is Interference.MEMORY for a in self.attempts)
        return starved and self.outcome is Outcome.PASSED


class Run:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.suite: SuiteFound | None = None
        self.compilation: CompilingFor | None = None
        self.programs: dict[str, ProgramCompiled] = {}  # By test.
        self.notices: list[str] = []
        self.problems: list[Problem] = []
        self.actions = ActionsCounted(0, 0, 0)
        self.coverage: CoverageMeasured | None = None
        self.collected: dict[tuple[str, str], TestPlanned] = {}  # By file and phase.
        self.loaded: dict[str, str] = {}  # The digest of each file that the tests loaded.
        self.parameters: dict[str, str] = {}  # Of each numbered test.
        self.followed: dict[str, str] = {}  # As in `ListFollowed`.
        self.removed: set[str] = set()
        self.confirmed_without_cache: set[str] = set()
        self.upgrade: JaxUpgraded | None = None
        self.end: RunFinished | None = None
        self._planned: dict[str, TestPlanned] = {}
        self._results: dict[str, dict[str, TestResult]] = {}
        self._derived: dict[object, object] = {}

    @property
    def has_golden_list(self) -> bool:
        return bool(self.suite and self.suite.golden)

    @property
    def upgraded_from(self) -> str:
        return self.upgrade.listed_jax if self.upgrade else ""

    def identity_of(self, id: str) -> str:
        return identity(id, self.parameters.get(id, ""))

    def id_of(self, listed: str) -> str:
        """The id under which this run reports an identity of its golden list."""
        id = split_identity(listed)[0]
        return self.followed.get(listed) or (id if self.identity_of(id) == listed else listed)

    def apply(self, event: Event) -> None:
        self._derived.clear()
        match event:
            case AttemptFinished():
                self._result(event.planned_as, event.test).attempts += (event.attempt,)
            case TestPlanned():
                self._plan(event)
            case Expected():
                for test in event.tests:
                    self._result(event.planned_as, test).expected = event.expectation
            case ListFollowed():
                self.followed |= event.ids
                self.removed.update(event.removed)
            case JaxUpgraded():
                self.upgrade = event
            case ConfirmedWithoutCache():
                self.confirmed_without_cache.add(event.test)
            case CompilingFor():
                self.compilation = event
            case ProgramCompiled():
                self.programs[event.test] = event
            case _:
                self._apply_to_whole(event)

    def _apply_to_whole(self, event: Event) -> None:
        match event:
            case SuiteFound():
                self.suite = event
            case SoftwareFound():
                software = self.context.software | event.software
                self.context = replace(self.context, software=software)
            case Notice() if event.text not in self.notices:
                self.notices.append(event.text)
            case CoverageMeasured():
                self.coverage = event
            case ActionsCounted():
                self.actions = ActionsCounted(*map(add, astuple(self.actions), astuple(event)))
            case FilesLoaded():
                self.loaded = event.digests | self.loaded
            case Problem() if event not in self.problems:
                self.problems.append(event)
            case RunFinished():
                self.end = event
            case RunResumed():
                # The machine or the command may be fixed by now, but test failures still count.
                self.problems = [p for p in self.problems if p.cause is Cause.TESTS]
                self.end = None

    def _plan(self, event: TestPlanned) -> None:
        planned = self._planned[event.test] = replace(event, cases=None, parameters={})
        self.parameters |= event.parameters
        if event.collected:
            self.collected[event.test, event.phase] = planned
        if event.cases is None:
            return
        before = self._results.get(event.test, {})
        # A file is planned again when a run is resumed, which must not drop a failure.
        results = {
            id: result
            for id, result in before.items()
            if result.planned.phase != event.phase or result.outcome.is_failure
        }
        for id in event.cases:
            results[id] = TestResult(id, planned, before[id].attempts if id in before else ())
        self._results[event.test] = results

    def _result(self, planned_as: str, id: str) -> TestResult:
        results = self._results.setdefault(planned_as, {})
        if id not in results:
            results[id] = TestResult(
                id, self._planned.setdefault(planned_as, TestPlanned(planned_as))
            )
        return results[id]

    def cases(self, planned_as: str) -> dict[str, TestResult]:
        return self._results.get(planned_as, {})

    def derived(self, compute: Callable[["Run"], _T]) -> _T:
        """Returns `compute(self)`, cached until the next event."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(_T, self._derived[compute])

    def results(self) -> list[TestResult]:
        """Every test, sorted by id. One that was planned and never reported is "not run"."""
        return self.derived(Run._sorted)

    def _sorted(self) -> list[TestResult]:
        found: list[TestResult] = []
        for name, planned in self._planned.items():
            reported = self._results.get(name)
            found += [TestResult(name, planned)] if reported is None else reported.values()
        found.sort(key=lambda result: result.id)
        return found

    def counts(self) -> Counter[Outcome]:
        return Counter(result.outcome for result in self.results())
