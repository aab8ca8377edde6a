"""Writes down what a suite's workers report, and shows its progress."""

import re
import time
from collections import Counter

from msgspec.structs import replace

from jaxci.devices.slurm_grant import slurm_node
from jaxci.host.listener import Progress
from jaxci.job.quarantine import Quarantine
from jaxci.model import (
    Attempt,
    AttemptFinished,
    Cause,
    FilesLoaded,
    Interference,
    Notice,
    Outcome,
    Problem,
    SoftwareFound,
    Waiver,
)
from jaxci.results.directory import ResultsDirectory
from jaxci.results.events import Recorder
from jaxci.results.triage import cause_of_attempt
from jaxci.suite import attempts
from jaxci.suite.messages import AttemptReport, JaxImported, Loaded
from jaxci.suite.preparation import PreparedSuite
from jaxci.suite.slot import AttemptContext
from jaxci.suite.time_left import TimeLeft
from jaxci.suite.worker import Worker
from jaxci.text import plural, printable, shorten

_MAX_BAD_EXITS = 10
_MAX_ANNOUNCED = 100
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")


class Journal:
    def __init__(
        self,
        recorder: Recorder,
        results: ResultsDirectory,
        progress: Progress,
        quarantine: Quarantine,
        prepared: PreparedSuite,
    ) -> None:
        self.recorder = recorder
        self.progress = progress
        self.quarantine = quarantine
        self.activity = "finding the tests"
        self.time_left = TimeLeft((), {})
        self._results = results
        self._prepared = prepared
        self._bad_exits = self._announced = 0
        self._has_run_tests = self._has_failed_session = self._has_lost_session = False
        self._failed_without_tests: AttemptReport | None = None

    def record(
        self,
        file: str,
        id: str,
        report: AttemptReport,
        at: AttemptContext,
        alone: bool = False,
        interference: Interference | None = None,
        **marks: bool,
    ) -> None:
        """`marks` are further fields of the attempt, such as `off_device`."""
        failed = report.outcome.is_failure
        counted_devices = report.counted_devices and report.outcome is Outcome.SKIPPED
        self._has_run_tests |= bool(at.devices)
        attempt = Attempt(
            outcome=report.outcome,
            seconds=round(report.seconds, 3),
            started=round(time.time() - report.seconds, 3),
            message=shorten(report.message, 1000),
            detail=attempts.excerpt(report) if failed else "",
            log=self.keep(id, attempts.log_text(id, report), "log") if failed else "",
            devices=at.devices,
            waited=at.waited,
            interference=interference,
            alone=alone,
            shared_teardown=report.shared_teardown,
            hlo=self.keep(id, report.hlo, "mlir") if report.hlo else "",
            backends=report.backends if self._prepared.backend.is_watched else None,
            counted_devices=counted_devices,
            devices_seen=(at.device_count or 0) if counted_devices else 0,
            properties=report.properties,
            node=slurm_node(self._prepared.host.config.environment),
        )
        self.recorder.emit(AttemptFinished(id, file, replace(attempt, **marks)))

    def keep(self, title: str, text: str, suffix: str) -> str:
        name = self._results.new_log_name(title, suffix)
        self._results.write(name, text)
        return name

    def announce(self, words: str, id: str, message: str = "") -> None:
        self._announced += 1
        if self._announced <= _MAX_ANNOUNCED:
            reason = shorten(printable(message.strip().partition("\n")[0]), 200)
            self.progress.line(f"{words:>12}  {id}" + (f": {reason}" if reason else ""))

    def cause_of(self, attempt: Attempt) -> str:
        return cause_of_attempt(attempt, self._results.path)

    def observed(self, message: JaxImported | Loaded) -> None:
        if isinstance(message, JaxImported):
            self._note_versions({"jax": message.jax, "jaxlib": message.jaxlib})
        elif digests := self._prepared.build.add(message.paths):
            self.recorder.emit(FilesLoaded(digests))
            if cache := self._prepared.compilation_cache:
                cache.depends_on(digests)

    def _note_versions(self, versions: dict[str, str]) -> None:
        """A conftest or pytest's settings can put another JAX before the one that was probed."""
        recorded = self.recorder.run.context.software
        for name, version in versions.items():
            if version and version != recorded.get(name):
                text = (
                    f"The tests imported {name} {version}, and the interpreter by itself has "
                    f"{self._prepared.software.get(name, 'none')}."
                )
                self.recorder.emit(SoftwareFound({name: version}), Notice(text))

    def session_ended(self, worker: Worker, ending: AttemptReport) -> None:
        """Fails the run if pytest would have: by a hook, or by a crash or hang on the way out."""
        if ending.outcome is Outcome.PASSED:
            self._has_lost_session |= bool(worker.failed_rank)
            return
        is_waived = self._prepared.host.config.settings.allows(Waiver.SESSION_FAILURE)
        if is_waived or worker.is_poisoned or worker.was_killed:
            self._note_bad_exit(ending)
            self._has_lost_session |= bool(worker.tests_run)
        elif worker.tests_run:
            self.fail_session(ending)
        else:  # A hook may fail a session just because no test ran in it.
            self._failed_without_tests = ending

    def session_lost(self) -> None:
        self._has_lost_session = True

    @property
    def lacks_session_verdict(self) -> bool:
        """Whether a session that did not end normally could still have failed the run."""
        is_waived = self._prepared.host.config.settings.allows(Waiver.SESSION_FAILURE)
        return self._has_lost_session and not (is_waived or self._has_failed_session)

    def conclude_sessions(self) -> None:
        """If no worker had a test to run, as on a --resume, a last session has to decide."""
        if self._failed_without_tests and not self._has_run_tests:
            self._has_lost_session |= any(r.attempts for r in self.recorder.run.results())
        elif self._failed_without_tests and not self._has_failed_session:
            self._note_bad_exit(self._failed_without_tests)

    def name_missing_packages(self) -> None:
        """One notice for all the files that could not import something."""
        files = [r for r in self.recorder.run.results() if r.id == r.planned.test]
        # A file may raise an error of its own, with the ImportError as the cause.
        texts = [r.last.message + r.last.detail for r in files if r.outcome.is_failure]
        found = map(_NO_MODULE.search, texts)
        if counts := Counter(each[1] for each in found if each):
            names = [f"{name} ({plural(count, 'file')})" for name, count in sorted(counts.items())]
            self.recorder.emit(Notice(f"The interpreter lacks {', '.join(names)}."))

    def fail_session(self, ending: AttemptReport) -> None:
        if not self._has_failed_session:
            self._has_failed_session = True
            text = (
                f"pytest itself failed a session outside any test ({ending.message}); see "
                f"{self._keep_exit(ending)}.\nLook for a hook or plugin that sets the exit status, "
                "or a crash or hang at exit. If that is known, set JAXCI_ALLOW=session-failure."
            )
            self.recorder.emit(Problem(Cause.TESTS, text))

    def _note_bad_exit(self, ending: AttemptReport) -> None:
        self._bad_exits += 1
        if self._bad_exits <= _MAX_BAD_EXITS:
            log = self._keep_exit(ending)
            text = f"A worker ended badly outside any test ({ending.message}); see {log}"
            self.recorder.emit(Notice(text))

    def _keep_exit(self, ending: AttemptReport) -> str:
        return self.keep("worker exit", attempts.log_text("A worker's exit", ending), "log")

    def tick(self, waiting: bool) -> None:
        self.quarantine.check()
        if self._prepared.compilation_cache:
            self._prepared.compilation_cache.prune_now_and_then()
        busy = "waiting for devices; `jaxci doctor` shows who holds them"
        doing = self.activity or self.time_left.words(time.monotonic())
        self.progress.status(busy if waiting else doing, counted=True)
        self.progress.tick()
