"""pytest-cov's reports and its gate, over the data of all workers."""

from jaxci.errors import UsageError
from jaxci.model import Cause, Need, Notice, Problem, Waiver
from jaxci.suite.journal import Journal
from jaxci.suite.messages import Coverage, Discovered, Role
from jaxci.suite.request import SuiteRequest
from jaxci.suite.worker_host import Query, WorkerHost


def require_whole_suite(found: Discovered, request: SuiteRequest, host: WorkerHost) -> None:
    is_waived = host.config.settings.allows(Waiver.SESSION_FAILURE)
    if found.has_coverage_gate and request.shard[1] > 1 and not is_waived:
        raise UsageError(
            "pytest-cov is to fail below some coverage, and one shard cannot tell the total.",
            "Give the shards `-- --cov-fail-under=0`, and judge their .coverage files together "
            "with `coverage combine` and `coverage report --fail-under`.",
        )


def judge_coverage(host: WorkerHost, journal: Journal) -> None:
    """Writes the data file and reports that plain pytest would, and fails the run as it would."""
    journal.activity = "combining the coverage data"
    query = Query(Role.COVERAGE)
    with host.workers(Need(), journal) as pool:
        pool.work(query)
    found = query.answer
    if not isinstance(found, Coverage):
        failure = f"pytest-cov could not combine the workers' data: {query.ending}"
    elif found.percent is None:  # No report was asked for.
        return
    else:
        text = f"Coverage is {found.percent:.2f}%"
        if found.report.strip():
            text += f" (see {journal.keep('coverage', found.report, 'txt')})"
        if found.is_enough:
            journal.recorder.emit(Notice(f"{text}."))
            return
        failure = f"{text}, and pytest-cov requires {found.required:g}%.\nTest more, or lower that."
    is_waived = host.config.settings.allows(Waiver.SESSION_FAILURE)
    journal.recorder.emit(Notice(failure) if is_waived else Problem(Cause.TESTS, failure))
