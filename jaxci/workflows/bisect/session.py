"""The runs of a bisection. They are stored as they end, and all tests' searches share them."""

import time
from collections.abc import Sequence

import msgspec

from jaxci.host.listener import notify
from jaxci.model import Outcome
from jaxci.results.causes import cause_of
from jaxci.results.directory import RUNS, ResultsDirectory
from jaxci.text import plural, shorten
from jaxci.workflows.bisect.history import GOOD_END, History
from jaxci.workflows.bisect.record import JOURNAL, Failure, JobRun, Journal, Point, Tally
from jaxci.workflows.bisect.runner import BackendFault, StepRunner, failed_as_a_whole
from jaxci.workflows.bisect.search import Bisector, Trial

_SECONDS_OF_ATTEMPTS = 60  # What a run may spend on attempts that are not strictly needed.


class RunJournal:
    """Runs the job and stores each run.

    A resumed search asks for the same runs in the same order, and gets the stored ones.
    """

    def __init__(
        self, journal: Journal, good: Point, results: ResultsDirectory, runner: StepRunner
    ) -> None:
        self._journal, self._good, self._results, self._runner = journal, good, results, runner
        self._directory = results.subdirectory(RUNS)
        self._directory.mkdir(exist_ok=True)
        self.runs: list[JobRun] = []
        self._store()

    def run(
        self, point: Point, failures: Sequence[Failure] = (), narrow: bool = False, count: int = 1
    ) -> JobRun:
        """Runs the job for the first of `failures`, or without any to find them."""
        searched_for = failures[0].test if failures else ""
        stored = self._journal.runs[len(self.runs) :][:1]
        if not stored or (stored[0].point, stored[0].searched_for) != (point, searched_for):
            started, name = time.monotonic(), f"{len(self.runs) + 1:03}"
            run = self._execute(point, name, failures, narrow, count)
            run.searched_for, run.directory = searched_for, f"{RUNS}/{name}"
            run.seconds = round(time.monotonic() - started, 1)
            self._journal.runs[len(self.runs) :] = stored = [run]
            self._store()
        self.runs.append(stored[0])
        return stored[0]

    def _execute(
        self, point: Point, name: str, failures: Sequence[Failure], narrow: bool, count: int
    ) -> JobRun:
        directory = self._directory / name
        try:
            run = self._runner.run(point, directory, failures, narrow, count)
        except BackendFault as fault:
            if point == self._good:
                raise
            # If the good end's backend starts here and now, the machine is not at fault.
            self._runner.run(self._good, self._directory / "machine-check", failures, narrow, 1)
            cause = cause_of(Outcome.FAILED, fault.problem, "")
            return failed_as_a_whole(JobRun(point, narrowed=narrow), cause)
        is_spoiled = narrow and len(failures) > 1 and not run.outcomes.get(failures[0].test)
        if is_spoiled and not run.is_unbuilt:  # Such as by another test that does not exist yet.
            return self._runner.run(point, directory, failures[:1], narrow, count)
        return run

    def _store(self) -> None:
        self._results.rewrite(JOURNAL, msgspec.json.encode(self._journal))


class JobTester:
    """Runs one failing test on the candidates of a history.

    The `others` run with it, so that their own searches can reuse the runs.
    """

    def __init__(
        self,
        journal: RunJournal,
        history: History,
        failure: Failure,
        others: Sequence[Failure],
    ) -> None:
        self._journal, self.history, self.failure = journal, history, failure
        self._narrow = bool(failure.selector)
        self._failures = [failure, *(f for f in others if bool(f.selector) == self._narrow)]
        self._index_of = {history[i].point: i for i in range(GOOD_END, history.last + 1)}
        # A comparison has repeated its measurements already, and a build is seldom flaky.
        self.flakiness = 0.5 if failure.seconds else 0.001
        self.bisector = Bisector(history, self)

    def runs(self) -> list[tuple[int, JobRun]]:
        test = self.failure.test
        return [
            (self._index_of[run.point], run)
            for run in self._journal.runs
            if run.point in self._index_of
            if run.narrowed == self._narrow or run.is_unbuilt
            if run.searched_for == test or run.outcomes.get(test) or run.is_unbuilt
        ]

    def trials(self) -> list[Trial]:
        return [Trial(index, run.tally(self.failure)) for index, run in self.runs()]

    def affordable_attempts(self) -> int:
        if not self._narrow:
            return 1
        seconds = {failure.selector: failure.seconds for failure in self._failures}
        return max(1, int(_SECONDS_OF_ATTEMPTS / sum(seconds.values())))

    def run(self, index: int, attempts: int, steps_left: int | None) -> Tally:
        candidate, tally = self.history[index], Tally()
        left = {None: "checking an end", 0: "confirming"}.get(steps_left)
        left = left or f"about {plural(steps_left or 0, 'step')} left"
        notify(f"{left}: {candidate.name[:12]} {shorten(candidate.title, 60)}".rstrip())
        while tally.total < attempts:
            count = attempts - tally.total if self._narrow else 1
            run = self._journal.run(candidate.point, self._failures, self._narrow, count)
            if not (more := run.tally(self.failure)).total:
                break
            tally = tally.plus(more)
        if tally.total:
            notify(f"  failed {tally.failed} of {plural(tally.total, 'attempt')}")
        else:
            notify(f"  skipped: {self.reason_to_skip(run)}")
        return tally

    def reason_to_skip(self, run: JobRun) -> str:
        if others := [c for c in run.outcomes.get(self.failure.test, []) if not run.is_unbuilt]:
            return f"another failure: {others[0]}"
        return run.problem or "the test did not run"
