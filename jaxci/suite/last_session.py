"""Runs pytest's end-of-session hooks in place of workers that died before they could."""

from jaxci.errors import MachineError
from jaxci.model import Need, Outcome
from jaxci.suite.journal import Journal
from jaxci.suite.messages import AttemptReport
from jaxci.suite.worker import Worker
from jaxci.suite.worker_host import Query, WaitMonitor, WorkerHost


class _EndingMonitor(WaitMonitor):
    ending: AttemptReport | None = None

    def session_ended(self, worker: Worker, ending: AttemptReport) -> None:
        self.ending = None if worker.was_killed else ending


def run_last_session(host: WorkerHost, journal: Journal) -> None:
    """Shows the run's passes and skips to a session that runs no test, and fails as that does."""
    outcomes = {
        result.id: result.outcome
        for result in journal.recorder.run.results()
        if result.outcome in (Outcome.PASSED, Outcome.SKIPPED)
    }
    monitor, query = _EndingMonitor(journal.quarantine.check), Query()
    with host.with_setup(outcomes=outcomes).workers(Need(), monitor) as pool:
        pool.work(query)
    if monitor.ending is None:
        raise MachineError(
            f"The worker that was to run pytest's end-of-session hooks died. {query.ending}",
            "Run `jaxci doctor`, and go on with --resume.",
        )
    if monitor.ending.outcome is not Outcome.PASSED:
        journal.fail_session(monitor.ending)
