"""A run: the fold of its events."""

from collections import Counter
from dataclasses import dataclass, field

from jaxci.model import (
    Attempt,
    AttemptFinished,
    Context,
    Event,
    Interference,
    Notice,
    Outcome,
    Problem,
    RunFinished,
    TestPlanned,
)


@dataclass(slots=True)
class Result:
    id: str
    planned: TestPlanned
    rerun: str
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def last(self) -> Attempt:
        return self.attempts[-1] if self.attempts else Attempt(Outcome.NOT_RUN)

    @property
    def outcome(self) -> Outcome:
        # An attempt that was interfered with proves nothing, and none has followed it.
        return Outcome.NOT_RUN if self.last.interference else self.last.outcome

    @property
    def flaky(self) -> bool:
        failed = any(a.outcome.is_failure and not a.interference for a in self.attempts)
        return failed and self.outcome is Outcome.PASSED

    @property
    def contention(self) -> bool:
        starved = any(a.interference is Interference.MEMORY for a in self.attempts)
        return starved and self.outcome is Outcome.PASSED


class Run:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.notices: list[str] = []
        self.problems: list[Problem] = []
        self.end: RunFinished | None = None
        self._planned: dict[str, TestPlanned] = {}
        self._results: dict[str, dict[str, Result]] = {}

    def apply(self, event: Event) -> None:
        match event:
            case TestPlanned():
                self._planned[event.test] = event
            case AttemptFinished():
                planned = self._planned.setdefault(event.planned_as, TestPlanned(event.planned_as))
                results = self._results.setdefault(event.planned_as, {})
                result = Result(event.test, planned, event.rerun or planned.rerun)
                results.setdefault(event.test, result).attempts.append(event.attempt)
            case Notice():
                self.notices.append(event.text)
            case Problem():
                self.problems.append(event)
            case RunFinished():
                self.end = event

    def results(self) -> list[Result]:
        """Every test by id. One that was planned and never heard of again is not run."""
        found: list[Result] = []
        for name, planned in self._planned.items():
            reported = self._results.get(name)
            found += reported.values() if reported else [Result(name, planned, planned.rerun)]
        return sorted(found, key=lambda result: result.id)

    def counts(self) -> Counter[Outcome]:
        return Counter(result.outcome for result in self.results())
