"""Writes down what a suite's workers report, and shows its progress."""

import time

from jaxci.jobs.quarantine import Quarantine
from jaxci.jobs.suite import attempts
from jaxci.model import Attempt, AttemptFinished, Interference, Notice
from jaxci.report.progress import Progress
from jaxci.results.directory import ResultsDirectory
from jaxci.results.events import Recorder
from jaxci.suite.messages import Report
from jaxci.suite.seat import Circumstances
from jaxci.text import shorten

_MAX_BAD_EXITS = 10
_MAX_ANNOUNCED = 100


class Journal:
    def __init__(
        self,
        recorder: Recorder,
        results: ResultsDirectory,
        progress: Progress,
        quarantine: Quarantine,
    ) -> None:
        self.recorder = recorder
        self.progress = progress
        self.quarantine = quarantine
        self.activity = "finding the tests"
        self._results = results
        self._bad_exits = self._announced = 0
        self._first: tuple[float, int] | None = None

    def record(
        self,
        file: str,
        id: str,
        report: Report,
        at: Circumstances,
        alone: bool = False,
        interference: Interference | None = None,
    ) -> None:
        failed = report.outcome.is_failure
        attempt = Attempt(
            outcome=report.outcome,
            seconds=round(report.seconds, 3),
            started=round(time.time() - report.seconds, 3),
            message=shorten(report.message, 1000),
            detail=attempts.excerpt(report) if failed else "",
            log=self._keep(id, attempts.log_text(id, report), "log") if failed else "",
            devices=at.devices,
            waited=at.waited,
            interference=interference,
            alone=alone,
            shared_teardown=report.shared_teardown,
            hlo=self._keep(id, report.hlo, "mlir") if report.hlo else "",
        )
        self.recorder.emit(AttemptFinished(id, file, attempt))

    def _keep(self, title: str, text: str, suffix: str) -> str:
        name = self._results.new_log_name(title, suffix)
        self._results.write(name, text)
        return name

    def announce(self, words: str, id: str) -> None:
        self._announced += 1
        if self._announced <= _MAX_ANNOUNCED:
            self.progress.line(f"{words:>12}  {id}")

    def bad_exit(self, ending: Report) -> None:
        self._bad_exits += 1
        if self._bad_exits <= _MAX_BAD_EXITS:
            log = self._keep("worker exit", attempts.log_text("A worker's exit", ending), "log")
            text = f"A worker ended badly outside any test ({ending.message}); see {log}"
            self.recorder.emit(Notice(text))

    def tick(self, waiting: bool) -> None:
        self.quarantine.check()
        busy = "waiting for devices; `jaxci doctor` shows who holds them"
        self.progress.status(busy if waiting else self.activity or self._time_left(), counted=True)
        self.progress.tick()

    def _time_left(self) -> str:
        progress, now = self.progress, time.monotonic()
        since, done_then = self._first = self._first or (now, progress.done)
        if progress.done == done_then:
            return "running"
        left = round((progress.total - progress.done) * (now - since) / (progress.done - done_then))
        return f"about {left // 60}:{left % 60:02d} left"
