"""Runs the planned tests of a phase, and once more those whose result is in doubt."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.devices.ranks import lease_spec
from jaxci.devices.testlog import read_lease_log
from jaxci.errors import MachineError
from jaxci.model import Accelerator, ConfirmedWithoutCache, Need, Notice, Outcome, Waiver, phase_of
from jaxci.results.run import TestResult
from jaxci.results.standing import standing
from jaxci.suite.attempts import NextStep, interference, is_about_caching, next_step, off_device
from jaxci.suite.backlog import Backlog, Forecast, Task
from jaxci.suite.confirmation import CacheTrial, Confirmations
from jaxci.suite.journal import Journal
from jaxci.suite.messages import Answer, AttemptReport, File
from jaxci.suite.request import SuiteRequest
from jaxci.suite.slot import AttemptContext
from jaxci.suite.time_left import TimeLeft
from jaxci.suite.worker_host import WorkerHost, require_start
from jaxci.text import plural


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
        # With --maxfail a failure ends the run at once, so it could not be confirmed first.
        self._has_cache = bool(host.spec.setup.cache) and not maxfail
        self._forecast = Forecast()
        self._is_confirming = False
        self._confirmations = Confirmations(self._run)
        self._trials: dict[str, CacheTrial] = {}

    def begin(self, need: Need, files: Sequence[File], forecast: Forecast, slots: int) -> None:
        """Queues what is still to do. After --resume that is not all."""
        # A rank that finds a program in the cache could leave the others waiting for it.
        self.backlog = Backlog(with_cache=self._has_cache and not need.has_ranks)
        self.need_whole_device, self._forecast = [], forecast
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
                elif result.planned.phase == phase and self._may_be_the_cache(result):
                    self._confirmations.add_failure_with_cache(Task(file, result.id))
        if self._request.keep_order:
            self.backlog.add_whole_files(fresh, forecast)
        else:
            self.backlog.add_tests(fresh, forecast, slots)
        results, progress = self._run.results(), self._journal.progress
        to_run = [(r.planned.test, r.id) for r in results if self._next_step(r)]
        progress.total, progress.done = len(results), len(results) - len(to_run)
        self._journal.time_left = TimeLeft(to_run, forecast.seconds)

    def _next_step(self, result: TestResult) -> NextStep | None:
        return next_step(result, self._request.attempts)

    def begin_confirming(self, slots: int) -> bool:
        """Queues the tests that run again once all others have ended. Returns whether any do."""
        tasks = [] if self.stopped else self._confirmations.take()
        together: dict[File, list[str]] = {}
        for task in [task for task in tasks if not task.alone]:
            assert task.file
            together.setdefault(task.file, []).append(task.test)
        self.backlog = Backlog(task for task in tasks if task.alone)
        self.backlog.add_tests(together, Forecast(), slots)
        self._is_confirming = bool(tasks)
        self._journal.activity = f"confirming {plural(len(tasks), 'failure')}" if tasks else ""
        return bool(tasks)

    def _queue(self, task: Task, step: NextStep) -> None:
        assert task.file
        if step is NextStep.WHOLE_DEVICE:
            self.need_whole_device.append(task)
        elif step is not NextStep.CONFIRM:
            self.backlog.append(task)
        else:
            cause = self._journal.cause_of(self._run.cases(task.file.id)[task.test].last)
            self._confirmations.add_regression(task, cause)

    def _may_be_the_cache(self, result: TestResult) -> bool:
        """Whether a failure is yet to be confirmed without the cache. A regression has been."""
        is_known = self._run.has_golden_list and result.id in self._forecast.failed
        if is_known or result.expected or result.id in self._run.confirmed_without_cache:
            return False
        return result.last.used_cache and not result.last.shared_teardown

    def listed(self, file: File) -> list[str]:
        return []

    def answered(self, task: Task, answer: Answer) -> None:
        raise AssertionError(f"a test was answered with {answer}")

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        assert task.file
        require_start(report, context)
        self._require_backend(task, context.backend)
        result = self._run.cases(task.file.id)[task.test]
        is_cached = task.with_cache and report.outcome.is_failure
        about_cache = is_cached and is_about_caching(task.test, report)
        broken = self._broken_devices(task.test, report, context)
        excuse = interference(
            report, context, self.shared, about_cache and result.must_pass, broken
        )
        is_waived = self._host.config.settings.allows(Waiver.CPU_ONLY)
        misplaced = (
            "" if is_waived else off_device(report, context, self._backend, self._device_count)
        )
        if misplaced:
            report = replace(report, outcome=Outcome.SKIPPED, message=misplaced)
        if not self._next_step(result):
            self._judge_cache(task, report, context)
            return
        marks = {
            "off_device": bool(misplaced),
            "used_cache": about_cache
            or (is_cached and bool(context.used_cache or report.backends)),
            "confirming": self._is_confirming and not task.alone,
        }
        self._journal.record(task.file.id, task.test, report, context, task.alone, excuse, **marks)
        for urgent in [] if self.stopped else self._confirmations.take_urgent(report.seconds):
            self.backlog.put_back(urgent)
        if step := self._next_step(result):
            if not self.stopped:
                self._queue(task._replace(alone=True, with_cache=False), step)
            return
        self._journal.progress.done += 1
        is_skipped, now = report.outcome is Outcome.SKIPPED, time.monotonic()
        self._journal.time_left.finished(task.file.id, task.test, report.seconds, is_skipped, now)
        if self._may_be_the_cache(result):
            self._confirmations.add_failure_with_cache(task)
        if standing(result, self._run.has_golden_list).fails:
            words = "regression" if result.must_pass else report.outcome.words
            self._failed(task.test, words, report.message)

    def _judge_cache(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        """Takes a further try of a test that failed with the cache, which is not an attempt."""
        assert task.file
        trial = self._trials.setdefault(task.test, CacheTrial())
        if again := trial.next_task(task, report, context):
            self.backlog.append(again)
        elif trial.is_refuted or not trial.without_cache:
            self._journal.recorder.emit(ConfirmedWithoutCache(task.test))
        else:
            self._journal.record(
                task.file.id, task.test, *trial.without_cache, overrules_cache=True
            )
            self._journal.progress.failed -= not self._run.has_golden_list
            self._journal.announce("cleared", task.test, "it fails only with the compilation cache")

    def _failed(self, id: str, words: str, message: str) -> None:
        self._journal.progress.failed += 1
        self._journal.announce(words, id, message)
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
