"""The end of `jaxci suite --record-ops`: tries the doubtful operations alone, and stores all."""

from collections import deque
from collections.abc import Collection
from pathlib import Path

from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.host.stored import readable_json
from jaxci.model import Notice, Outcome
from jaxci.results.causes import cause_of
from jaxci.results.directory import ResultsDirectory
from jaxci.results.support import SUPPORT, Status
from jaxci.standalone.worker.operation_log import sample_path
from jaxci.suite.journal import Journal
from jaxci.suite.programs.blame import Probe, keys_to_probe, support_of
from jaxci.suite.programs.messages import OperationAlone
from jaxci.suite.programs.server import ProgramServer, cause_of_try, program_server
from jaxci.suite.programs.usage import read_usage
from jaxci.suite.worker_host import WorkerHost
from jaxci.text import plural

_SECONDS_ALONE = 60
_MAX_SERVERS = 5  # One that dies costs the operation that it was cutting out.
# On made-up inputs a loop may never end, and these others have more than one right answer.
_NOT_ALONE = ("while",)
_NO_ONE_ANSWER = (
    *("rng", "rng_bit_generator", "scatter", "select_and_scatter", "sort", "cholesky"),
    *("triangular_solve", "chlo.top_k", "composite"),
)


def record_support(host: WorkerHost, journal: Journal, results: ResultsDirectory) -> None:
    recorder = journal.recorder
    run, directory = recorder.run, Path(host.spec.setup.operations)
    usage, failed = read_usage(directory, run), [r for r in run.results() if r.outcome.is_failure]
    if not usage.keys:
        recorder.emit(Notice("--record-ops saw no program that a test compiled for the backend."))
    causes = {cause_of(Outcome.FAILED, result.last.message, "") for result in failed}
    probes: dict[str, Probe] = {}
    if keys := [key for key in keys_to_probe(usage) if key.split()[0] not in _NOT_ALONE]:
        notify(f"running {plural(len(keys), 'operation')} of the failing tests alone")
        pending = deque(keys)
        for _ in range(_MAX_SERVERS):
            try:
                with program_server(host, journal.quarantine) as server:
                    while pending:
                        key = pending.popleft()
                        probes[key] = _probe(server, directory, key, causes, host.timeouts.test)
                break
            except MachineError as error:  # The tests' verdict does not depend on it.
                recorder.emit(Notice(f"An operation could not be run alone. {error}"))
    support = support_of(host.spec.setup.backend, usage, probes, len(failed))
    results.rewrite(SUPPORT, readable_json(support))


def _probe(
    server: ProgramServer, directory: Path, key: str, causes: Collection[str], seconds: float
) -> Probe:
    samples = [sample_path(directory, key, has_failed) for has_failed in (True, False)]
    if not (sample := next(filter(Path.exists, samples), None)):
        return Probe(Status.UNKNOWN)
    tried = server.ask(OperationAlone(str(sample), key, seconds=min(seconds, _SECONDS_ALONE)))
    inside, cause = frozenset(tried.keys), cause_of_try(tried)
    if tried.outcome.is_failure:
        # If the CPU refuses it too, it may be invalid out of its program.
        is_real = tried.works_on_cpu or cause_of(Outcome.FAILED, tried.message, "") in causes
        return Probe(Status.FAILS if is_real else Status.UNKNOWN, cause, inside)
    if tried.outcome is not Outcome.PASSED:
        return Probe(Status.UNKNOWN)
    if not tried.difference:
        is_checked = tried.works_on_cpu is not False
        return Probe(Status.WORKS if is_checked else Status.UNKNOWN)
    is_doubtful = tried.has_custom_call or key.split()[0] in _NO_ONE_ANSWER
    return Probe(Status.UNKNOWN if is_doubtful else Status.FAILS, tried.difference, inside)
