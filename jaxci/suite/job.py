"""`jaxci suite`: prove the backend, find the files, run each phase, write the reports."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.session import Session
from jaxci.errors import MachineError, UsageError, machine_error
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import Progress, notify
from jaxci.job.contract import job
from jaxci.job.quarantine import Quarantine
from jaxci.job.recording import context_of, recording
from jaxci.job.rerun import known_variables
from jaxci.model import (
    Context,
    FilesLoaded,
    Need,
    Notice,
    SuiteFound,
    TestPlanned,
)
from jaxci.redaction import scrubbed
from jaxci.results.directory import COVERAGE, OPERATIONS, ResultsDirectory, fresh_results
from jaxci.results.envelope import Result, result_of_run
from jaxci.results.events import Recorder, withdraw_reports
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.reduction import CAPTURED
from jaxci.results.run import Run
from jaxci.suite import backend, identity
from jaxci.suite.collection import Collection, source_of
from jaxci.suite.coverage import judge_coverage, require_whole_suite
from jaxci.suite.execution import Execution
from jaxci.suite.forking import ForkServer
from jaxci.suite.history import SuiteHistory
from jaxci.suite.journal import Journal
from jaxci.suite.last_session import run_last_session
from jaxci.suite.lists import Lists
from jaxci.suite.messages import Discovered
from jaxci.suite.phases import Phases, SuiteWork
from jaxci.suite.pool import WorkerPool
from jaxci.suite.preparation import PreparedSuite, prepare
from jaxci.suite.programs.reduction import reduce_failure
from jaxci.suite.programs.support import record_support
from jaxci.suite.request import SuiteRequest, check_request, with_defaults
from jaxci.suite.rerun import RerunCommand
from jaxci.suite.worker_host import Query, WorkerHost
from jaxci.text import plural


@job
def run_suite(config: Config, request: SuiteRequest) -> Result[Run]:
    """Runs a pytest suite on leased devices, and judges it by its golden list if it has one."""
    check_request(config, request)
    cwd = config.started_in if request.paths else config.root
    request = with_defaults(config, request)
    directory = request.results_dir or config.root / DEFAULT_RESULTS
    cache = Cache(config.settings.cache_dir)
    # Cleared first: a run that cannot start must not leave the last one's green behind.
    with fresh_results(directory, request.resume) as results, cache.scratch() as scratch:
        lists, session = Lists(request, cache), Session(config, scratch)
        earlier = identity.run_to_resume(results) if request.resume else None
        with session.opened(), ForkServer() as forks:
            prepared = prepare(config, request, session, forks, cwd)
            _require_sound_node(request, prepared)
            notices = [*prepared.notices, *lists.check_software(prepared.software)]
            context = _context(config, prepared)
            notify(f"testing on {context.plugin or context.inventory.describe()}")
            with recording(config, context, results, earlier) as recorder, Progress() as progress:
                recorder.emit(*map(Notice, notices))
                quarantine = Quarantine(config, context.inventory, session, recorder, progress)
                journal = Journal(recorder, results, progress, quarantine, prepared)
                _run_tests(request, prepared, lists, journal, results)
        if not request.merged_in:  # Only the merged run knows whether anything regressed.
            _write_lists(lists, recorder.run, directory)
    return result_of_run(recorder.run, directory)


def _require_sound_node(request: SuiteRequest, prepared: PreparedSuite) -> None:
    """A shard of `--slurm` can move to another node, so it does not make do with fewer devices."""
    if request.merged_in and (lost := prepared.host.pool.inventory.lost):
        raise MachineError(f"{lost[0]}.", "Have the node repaired.")


def _run_tests(
    request: SuiteRequest,
    prepared: PreparedSuite,
    lists: Lists,
    journal: Journal,
    results: ResultsDirectory,
) -> None:
    host = _with_directories(prepared.host, request, results)
    phases, rerun = Phases(host, journal), RerunCommand(request, host, results.path)
    with phases.start_workers(Need()) as pool:
        found = _discover(request, host, pool)
        cache = Cache(host.config.settings.cache_dir)
        history = SuiteHistory(cache, found.root, host.spec.setup.backend)
        history.note_sources({f.id: digest(source_of(f).decode("latin-1")) for f in found.files})
        _record_start(request, prepared, lists, found, history, rerun, journal.recorder)
        phases.isolate_where_needed(found.files)
        work = SuiteWork(
            Collection(request, host, lists, journal, rerun.parts, found.has_other_options),
            Execution(request, journal, host, found.maxfail),
            history,
        )
        phases.run_phase(Need(), [*found.files, *lists.undiscovered(found)], pool, work)
    phases.run_later_phases(work)
    journal.conclude_sessions()
    journal.name_missing_packages()
    if lists.upgraded_from:
        journal.recorder.emit(lists.upgrade(journal.recorder.run))
    if not work.execution.stopped:
        if journal.lacks_session_verdict:
            run_last_session(host, journal)
        if found.measures_coverage:
            judge_coverage(host, journal)
        phases.point_out_small_leases(found.files)
    if request.record_ops:
        record_support(host, journal, results)
    if request.reduce_in:
        reduce_failure(host, journal, request.reduce_in.absolute(), request.reduce_for)
    prepared.build.require_unchanged()
    if prepared.compilation_cache and request.compilation_cache:
        prepared.compilation_cache.prune()
    is_subset = request.arguments or any(file.selectors for file in found.files)
    history.add(journal.recorder.run, results.path, not is_subset and request.shard == (1, 1))


def _with_directories(
    host: WorkerHost, request: SuiteRequest, results: ResultsDirectory
) -> WorkerHost:
    """Tells the workers where to keep what they record."""
    if request.record_ops:
        (operations := results.subdirectory(OPERATIONS)).mkdir(exist_ok=True)
        host = host.with_setup(operations=str(operations))
    if request.reduce_in:
        host = host.with_setup(capture=str(request.reduce_in.absolute() / CAPTURED))
    return host.with_setup(coverage=str(results.subdirectory(COVERAGE)))


def _context(config: Config, prepared: PreparedSuite) -> Context:
    found = prepared.backend
    plugin = f"the plugin {found.name} ({found.device_kind})" if backend.is_plugin(found) else ""
    context = context_of(config, "suite", prepared.host.pool.inventory, prepared.software, plugin)
    return replace(context, settings=context.settings | known_variables(config, config.environment))


def _discover(request: SuiteRequest, host: WorkerHost, pool: WorkerPool) -> Discovered:
    """Asks pytest which files the paths and arguments select."""
    query = Query()
    pool.work(query)
    if not isinstance(query.answer, Discovered):
        arguments = list(request.arguments)
        with suppress(ValueError):
            arguments += shlex.split(host.spec.environment.get("PYTEST_ADDOPTS", ""))
        raise UsageError(
            f"pytest could not start: {scrubbed(query.ending, arguments)}",
            "Check the paths, the pytest arguments and the conftest files.",
        )
    require_whole_suite(query.answer, request, host)
    return query.answer


def _record_start(
    request: SuiteRequest,
    prepared: PreparedSuite,
    lists: Lists,
    found: Discovered,
    history: SuiteHistory,
    rerun: RerunCommand,
    recorder: Recorder,
) -> None:
    """Records the files of a new run, or checks that a resumed one is still the same."""
    fingerprint = identity.fingerprint_of(request, prepared, lists, found)
    if recorder.run.suite:
        identity.require_resumable(recorder.run, fingerprint, prepared.build)
    else:
        golden = os.path.abspath(request.expected) if request.expected else None
        selection = identity.selection_of(prepared.host.config, request, lists, found)
        recorder.emit(
            SuiteFound(found.root, fingerprint, golden, history.causes(), request.shard, selection),
            FilesLoaded(prepared.build.backend_files),
            *(TestPlanned(file.id, rerun_parts=rerun.parts(file)) for file in found.files),
        )
    lists.place(Path(found.root), [file.id for file in found.files])
    recorder.emit(*map(Notice, lists.notices()))
    if kept := sum(bool(result.attempts) for result in recorder.run.results()):
        recorder.emit(Notice(f"Resumed, with the results of {plural(kept, 'test')} carried over."))


def _write_lists(lists: Lists, run: Run, directory: Path) -> None:
    try:
        if run.suite:
            lists.write(run)
    except OSError as error:
        withdraw_reports(directory, str(machine_error(error)))
        raise
