"""Searches for the culprit of each failure at the bad end, and groups the answers."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jaxci.errors import JaxciError, MachineError, UsageError
from jaxci.host.listener import notify
from jaxci.model import Problem
from jaxci.results.exit_codes import for_cause, worst_verdict
from jaxci.results.verdict import Verdict
from jaxci.text import plural
from jaxci.workflows.bisect import describe, xla
from jaxci.workflows.bisect.checkout import Checkout
from jaxci.workflows.bisect.history import History
from jaxci.workflows.bisect.plan import history_between
from jaxci.workflows.bisect.record import Bisection, Failure, Finding, Over, Plan, Point, Search
from jaxci.workflows.bisect.session import JobTester, RunJournal
from jaxci.workflows.job_command import JobCommand

MAX_CAUSES = 10
MAX_RUNS_TO_FAIL, _SECONDS_TO_FAIL = 20, 60


class Investigation:
    def __init__(
        self,
        plan: Plan,
        history: History,
        journal: RunJournal,
        checkout: Checkout,
    ) -> None:
        self._plan, self._history = plan, history
        self._journal, self._checkout = journal, checkout
        self._findings: list[Finding] = []
        self._notes: list[str] = []
        self.problems: list[Problem] = []
        # The failure being searched for, its finished searches, and the one that is under way.
        self._current: tuple[Failure, list[Search], JobTester | None] | None = None
        self._is_interrupted = False

    def run(self) -> None:
        failures = self._commonest(self._plan.failures or self._find_failures())
        not_bisected = []
        for number, failure in enumerate(failures):
            notify(f"searching for the culprit of {failure.test}: {failure.cause}")
            searches: list[Search] = []
            if reason := self._search(self._history, failure, failures[number + 1 :], searches):
                not_bisected.append(f"{failure.test} {reason}.")
                continue
            self._follow_pin(failure, failures[number + 1 :], searches)
            self._add(failure, searches)
            self._current = None
        if not self._findings:
            raise UsageError(
                f"Cannot bisect between these ends. {' '.join(not_bisected[:3])}",
                "Name a --good on which the job passes, and a --bad on which it fails.",
            )
        self._notes += [f"Not bisected: {reason}" for reason in not_bisected]

    def stop(self, note: str, is_interrupt: bool = False) -> None:
        """Keeps what the unfinished search has shown."""
        self._is_interrupted = is_interrupt
        if not self._current:
            self._notes += [] if self.problems else [note]
            return
        failure, searches, tester = self._current
        if tester:
            searches.append(describe.search(self._plan, tester, tester.bisector.so_far(note)))
        else:
            self._notes.append(note)
        self._add(failure, searches)

    def bisection(self) -> Bisection:
        verdict = worst_verdict([for_cause(problem.cause) for problem in self.problems])
        if verdict is Verdict.PASSED and not self._findings:
            verdict = Verdict.NOTHING_RAN
        first = self._findings[0] if self._findings else None
        return Bisection(
            Verdict.INTERRUPTED if self._is_interrupted else verdict,
            first.answer.culprit if first else None,
            first.answer.suspects if first else [],
            [step for search in first.searches for step in search.steps] if first else [],
            self._findings,
            JobCommand(self._plan.job).text(),
            len(self._journal.runs),
            self._notes,
            self.problems,
        )

    def _find_failures(self) -> list[Failure]:
        """Runs the whole job at the bad end. A quick one gets more chances, as it may be flaky."""
        bad, spent = self._history[self._history.last], 0.0
        can_be_flaky = self._plan.job[0] in ("suite", "test")
        for count in range(1, MAX_RUNS_TO_FAIL + 1):
            notify(f"running the job at the bad end, {bad.name[:12]}")
            run = self._journal.run(bad.point)
            if run.failures:
                return run.failures
            spent += run.seconds
            if run.problem or not can_be_flaky or (count >= 3 and spent > _SECONDS_TO_FAIL):
                break
        subject, place = self._plan.test or "The job", f"the bad end, {bad.name[:12]}"
        output = f"Its output is in {run.directory} among the results."
        if run.problem:
            raise UsageError(f"{subject} cannot be judged at {place}: {run.problem}", output)
        raise UsageError(
            f"{subject} did not fail at {place}, in {plural(count, 'run')}.",
            f"Name a --bad on which the job fails. {output}",
        )

    def _commonest(self, failures: Sequence[Failure]) -> list[Failure]:
        causes = list(dict.fromkeys(failure.cause for failure in failures))
        if rest := causes[MAX_CAUSES:]:
            self._notes.append(f"Not bisected: {plural(len(rest), 'rarer cause')}. Name a TEST.")
        return [failure for failure in failures if failure.cause not in rest]

    def _search(
        self, history: History, failure: Failure, others: Sequence[Failure], searches: list[Search]
    ) -> str:
        """Adds to `searches`, or returns why the test cannot be bisected between these ends."""
        tester = JobTester(self._journal, history, failure, others)
        self._current = (failure, searches, None) if searches else None
        fault = tester.bisector.check_ends()
        if fault and fault.bad.passed and not fault.good and not self._plan.failures:
            notify("it passes by itself, so each step runs the whole job")
            tester = JobTester(self._journal, history, replace(failure, selector=""), ())
            fault = tester.bisector.check_ends()
        if fault:
            return describe.ends(tester, fault)
        self._current = failure, searches, tester
        searches.append(describe.search(self._plan, tester, tester.bisector.find()))
        self._current = failure, searches, None
        return ""

    def _follow_pin(
        self, failure: Failure, others: Sequence[Failure], searches: list[Search]
    ) -> None:
        """If the culprit moves the pin of XLA, searches XLA's commits with the culprit's code."""
        first = searches[0]
        try:
            for good, bad in self._moved_pin(first):
                notify(f"it moves the pin of XLA from {good.xla} to {bad.xla}")
                history = history_between(self._checkout.switch_to(bad), self._plan, good, bad)
                if reason := self._search(history, failure, others, searches):
                    first.notes.append(
                        f"It moves the pin of XLA, but with its code the test {reason}."
                    )
        except MachineError:
            raise
        except JaxciError as error:
            reason = error.problem.partition("\n")[0]
            first.notes.append(f"It moves the pin of XLA, which was not searched: {reason}")

    def _moved_pin(self, search: Search) -> Iterator[tuple[Point, Point]]:
        if search.over is not Over.COMMITS or not search.culprit:
            return
        culprit = next(c for c in self._history.candidates if c.name == search.culprit)
        ends = (self._history[culprit.parents[0]].point, culprit.point)
        try:
            pins = [xla.pin_of(self._checkout.switch_to(point)) for point in ends]
        except UsageError:  # A pin that jaxci cannot read is not known to have moved.
            return
        if all(pins) and pins[0] != pins[1] and not culprit.point.xla:
            old, new = (xla.pinned_commit(self._checkout.switch_to(point)) for point in ends)
            start = replace(culprit.point, patches_of=ends[0].commit)
            yield replace(start, xla=old), replace(start, xla=new)

    def _add(self, failure: Failure, searches: list[Search]) -> None:
        key = failure.cause, [(search.culprit, search.suspects) for search in searches]
        for finding in self._findings:
            if (finding.cause, [(s.culprit, s.suspects) for s in finding.searches]) == key:
                finding.tests.append(failure.test)
                return
        finding = Finding(failure.cause, [failure.test], failure.others, searches, failure.message)
        self._findings.append(finding)
