"""Runs the planned tests of a phase, and once more those whose result is in doubt."""

from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.devices.ranks import lease_spec
from jaxci.devices.testlog import read_lease_log
from jaxci.errors import MachineError
from jaxci.model import Accelerator, Need, Notice, Outcome, Waiver, phase_of
from jaxci.results.run import TestResult
from jaxci.results.standing import standing
from jaxci.suite.attempts import NextStep, interference, is_about_caching, next_step, off_device
from jaxci.suite.backlog import Backlog, Forecast, Task
from jaxci.suite.journal import Journal
from jaxci.suite.messages import Answer, AttemptReport, File
from jaxci.suite.request import SuiteRequest
from jaxci.suite.slot import AttemptContext
from jaxci.suite.worker_host import WorkerHost, require_start


class Execution:
    def __init__(
        self, request: SuiteRequest, journal: Journal, host: WorkerHost, maxfail: int
    ) -> None:
        self.backlog = Backlog()
        self.need_whole_device: list[Task] = []
        self.shared = True
        self.stopped = False
        self._request = request
        self._journal = journal
        self._run = journal.recorder.run
        self._host = host
        self._backend = host.spec.setup.backend
        self._failures_left = maxfail or float("inf")
        self._device_count = 1

    def begin(self, need: Need, files: Sequence[File], forecast: Forecast, slots: int) -> None:
        """Queues what is still to do. After --resume that is not all."""
        self.backlog, self.need_whole_device = Backlog(), []
        spec, phase = lease_spec(self._host.pool, need), phase_of(need)
        self.shared = spec.is_shared()
        # Simulated devices say nothing of how many a plugin has, so "all" is any number there.
        is_counted = need.devices or spec.accelerator != Accelerator.SIMULATED
        self._device_count = spec.count if is_counted else 1
        fresh: dict[File, list[str]] = {}
        for file in files:
            for result in self._run.cases(file.id).values():
                step = self._next_step(result) if result.planned.phase == phase else None
                if step is NextStep.RUN and not self._request.isolate:
                    fresh.setdefault(file, []).append(result.id)
                elif step:
                    self._queue(Task(file, result.id, alone=True), step)
        if self._request.keep_order:
            self.backlog.add_whole_files(fresh, forecast)
        else:
            self.backlog.add_tests(fresh, forecast, slots)
        results, progress = self._run.results(), self._journal.progress
        progress.total, progress.done = len(results), sum(not self._next_step(r) for r in results)

    def _next_step(self, result: TestResult) -> NextStep | None:
        return next_step(result, self._request.attempts)

    def _queue(self, task: Task, step: NextStep) -> None:
        (self.need_whole_device if step is NextStep.WHOLE_DEVICE else self.backlog).append(task)

    def listed(self, file: File) -> list[str]:
        return []

    def answered(self, task: Task, answer: Answer) -> None:
        raise AssertionError(f"a test was answered with {answer}")

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        assert task.file
        require_start(report, context)
        self._require_backend(task, context.backend)
        cached = (
            bool(self._host.spec.setup.cache)
            and not task.alone
            and is_about_caching(task.test, report)
        )
        broken = self._broken_devices(task.test, report, context)
        excuse = interference(report, context, self.shared, cached, broken)
        is_waived = self._host.config.settings.allows(Waiver.CPU_ONLY)
        misplaced = (
            "" if is_waived else off_device(report, context, self._backend, self._device_count)
        )
        if misplaced:
            report = replace(report, outcome=Outcome.SKIPPED, message=misplaced)
        self._journal.record(
            task.file.id, task.test, report, context, task.alone, excuse, bool(misplaced)
        )
        result = self._run.cases(task.file.id)[task.test]
        if step := self._next_step(result):
            if not self.stopped:
                self._queue(task._replace(alone=True), step)
            return
        self._journal.progress.done += 1
        if standing(result, self._run.has_golden_list).fails:
            self._failed(task.test, "regression" if result.must_pass else report.outcome.words)

    def _failed(self, id: str, words: str) -> None:
        self._journal.progress.failed += 1
        self._journal.announce(words, id)
        self._failures_left -= 1
        if self._failures_left == 0:
            self.stopped = True
            self.backlog.clear()
            self._journal.recorder.emit(Notice("The run stopped early, as --maxfail or -x asks."))

    def _require_backend(self, task: Task, backend: str | None) -> None:
        if backend and self._backend and backend != self._backend:
            raise MachineError(
                f"{task.test} left JAX on {backend}, and the run is for {self._backend}.",
                "Find what changes the platform or the default device: that test, a fixture, or "
                "a file imported before it. --skip leaves out a test, `-- --ignore=FILE` a file.",
            )

    def _broken_devices(self, test: str, report: AttemptReport, at: AttemptContext) -> list[str]:
        if not report.outcome.is_failure:
            return []
        suspect = not at.healthy or read_lease_log(report.message, report.output).device_error
        self._journal.quarantine.check(at.devices if suspect else ())
        crashed = report.outcome.is_fatal
        return self._journal.quarantine.excusing(test, at.devices, at.leased_at, crashed)
