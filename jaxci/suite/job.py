"""The job from end to end: prove the backend, find the files, run each phase, report."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from jaxci.bazel.flags import shown
from jaxci.config.load import Config
from jaxci.devices.session import Session
from jaxci.errors import MachineError, UsageError, machine_error
from jaxci.host import git
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import Progress, notify
from jaxci.job.quarantine import Quarantine
from jaxci.job.recording import CannotResume, context_of, recording
from jaxci.job.rerun import known_variables, rerun_environment, rerun_results, rerun_settings
from jaxci.model import (
    Cause,
    Context,
    FilesLoaded,
    Need,
    Notice,
    Problem,
    SuiteFound,
    TestPlanned,
    Waiver,
    phase_of,
)
from jaxci.redaction import scrubbed
from jaxci.results.directory import EVENTS, ResultsDirectory, fresh_results
from jaxci.results.events import read_run, withdraw_reports
from jaxci.results.run import Run
from jaxci.suite import backend
from jaxci.suite.backlog import Backlog
from jaxci.suite.collection import Collection, needs_own_process, source_of
from jaxci.suite.coverage import judge_coverage, require_whole_suite
from jaxci.suite.execution import Execution
from jaxci.suite.history import SuiteHistory
from jaxci.suite.journal import Journal
from jaxci.suite.listings import Listings
from jaxci.suite.lists import Lists
from jaxci.suite.messages import Discovered, File
from jaxci.suite.pool import WorkerPool
from jaxci.suite.preparation import PreparedSuite, prepare
from jaxci.suite.request import SuiteRequest
from jaxci.suite.small_leases import SkipCheck
from jaxci.suite.worker_host import Query, WaitMonitor
from jaxci.text import plural

_TELLING = ("JAXCI_PYTHON", "JAXCI_JAX_VERSION", "JAXCI_OUTPUT_DIR")


def run_suite(
    config: Config, request: SuiteRequest, cwd: Path, program: str, results_dir: Path
) -> Run:
    cache = Cache(config.settings.cache_dir)
    # Cleared first: a run that cannot start must not leave the last one's green behind.
    with fresh_results(results_dir, request.resume) as results, cache.scratch() as scratch:
        lists, session = Lists(request, cache), Session(config, scratch)
        earlier = _to_resume(results) if request.resume else None
        with session.opened():
            prepared = prepare(config, request, session, cwd)
            notices = [*prepared.notices, *lists.check_software(prepared.software)]
            context = _context(config, prepared)
            notify(f"testing on {context.plugin or context.inventory.describe()}")
            with recording(config, context, results, earlier) as recorder, Progress() as progress:
                recorder.emit(*map(Notice, notices))
                quarantine = Quarantine(config, context.inventory, session, recorder, progress)
                journal = Journal(recorder, results, progress, quarantine, prepared)
                _Suite(request, prepared, lists, journal, program, results).run()
        try:
            if recorder.run.suite:
                lists.write(recorder.run)
        except OSError as error:
            withdraw_reports(results_dir, str(machine_error(error)))
            raise
    return recorder.run


def _to_resume(results: ResultsDirectory) -> Run | None:
    events = results.path / EVENTS
    run = read_run(events) if events.exists() and events.stat().st_size else None
    if run and run.suite:
        return run
    notify(f"{results.path} holds no suite run to resume; starting one")
    results.clear()
    return None


def _context(config: Config, prepared: PreparedSuite) -> Context:
    found = prepared.backend
    plugin = f"the plugin {found.name} ({found.device_kind})" if backend.is_plugin(found) else ""
    context = context_of(config, "suite", prepared.site.pool.inventory, prepared.software, plugin)
    return replace(context, settings=context.settings | known_variables(config, config.environment))


class _Suite:
    def __init__(
        self,
        request: SuiteRequest,
        prepared: PreparedSuite,
        lists: Lists,
        journal: Journal,
        program: str,
        results: ResultsDirectory,
    ) -> None:
        self._request = request
        self._prepared = prepared
        self._lists = lists
        self._journal = journal
        self._results = results
        self._site = prepared.site.with_setup(coverage=str(results.coverage_directory()))
        self._solitary: set[File] = set()
        self._rerun_start = self._rerun_command(program)

    def run(self) -> None:
        site, journal, request = self._site, self._journal, self._request
        listings = self._new_listings()
        with site.workers(Need(), journal, self._solitary, listings) as pool:
            found = self._discover(pool)
            history = SuiteHistory(
                Cache(site.config.settings.cache_dir), found.root, site.spec.setup.backend
            )
            files = self._begin(found, history)
            collection = Collection(
                request, site, self._lists, journal, self._rerun, found.has_other_options
            )
            execution = Execution(request, journal, site, found.maxfail)
            self._phase(Need(), files, pool, collection, execution, history)
        self._on_whole_devices(Need(), execution, listings)
        while collection.later and not execution.stopped:
            need = min(collection.later, key=lambda need: need.devices or float("inf"))
            if self._can_lease(need, later := collection.later.pop(need)):
                listings = self._new_listings()
                with site.workers(need, journal, self._solitary, listings) as pool:
                    self._phase(need, later, pool, collection, execution, history)
                self._on_whole_devices(need, execution, listings)
        journal.conclude_sessions()
        if not execution.stopped:
            if found.measures_coverage:
                judge_coverage(site, journal)
            self._point_out_small_leases(found.files)
        self._prepared.build.require_unchanged()
        subset = request.arguments or any(file.selectors for file in found.files)
        history.add(
            journal.recorder.run, self._results.path, not subset and request.shard == (1, 1)
        )

    def _new_listings(self) -> Listings:
        return Listings(self._site.config.settings.allows(Waiver.VARYING_PARAMETERS))

    def _discover(self, pool: WorkerPool) -> Discovered:
        query = Query()
        pool.work(query)
        if not isinstance(query.answer, Discovered):
            raise UsageError(
                f"pytest could not start: {scrubbed(query.ending, self._pytest_arguments())}",
                "Check the paths, the pytest arguments and the conftest files.",
            )
        require_whole_suite(query.answer, self._request, self._site)
        return query.answer

    def _pytest_arguments(self) -> list[str]:
        added = self._site.spec.environment.get("PYTEST_ADDOPTS", "")
        with suppress(ValueError):
            return [*self._request.arguments, *shlex.split(added)]
        return list(self._request.arguments)

    def _begin(self, found: Discovered, history: SuiteHistory) -> list[File]:
        """Starts or resumes the run, and returns the files to collect."""
        recorder, golden = self._journal.recorder, self._request.expected
        fingerprint = self._fingerprint(found)
        if not (earlier := recorder.run.suite):
            path = os.path.abspath(golden) if golden else None
            recorder.emit(
                SuiteFound(
                    found.root,
                    fingerprint,
                    path,
                    history.causes(),
                    self._request.shard,
                    self._selection(found),
                ),
                FilesLoaded(self._prepared.build.backend_files),
            )
            recorder.emit(*(TestPlanned(f.id, rerun_parts=self._rerun(f)) for f in found.files))
        elif earlier.fingerprint != fingerprint:
            raise CannotResume(
                "The run to resume had other arguments, sources, devices or software.",
                "Resume it as it was started, or leave out --resume.",
            )
        elif changed := self._prepared.build.changed(recorder.run.loaded):
            raise CannotResume(
                f"{changed[0]} has changed since the tests of the run to resume loaded it.",
                "Their results are of another build, so leave out --resume.",
            )
        self._solitary.update(filter(needs_own_process, found.files))
        self._lists.place(Path(found.root), [file.id for file in found.files])
        notices = self._lists.notices()
        if kept := sum(bool(result.attempts) for result in recorder.run.results()):
            notices.append(f"Resumed, with the results of {plural(kept, 'test')} carried over.")
        recorder.emit(*map(Notice, notices))
        return [*found.files, *self._lists.undiscovered(found)]

    def _selection(self, found: Discovered) -> dict[str, str]:
        files = sorted(found.files, key=lambda file: file.id)
        return {
            "test files": digest(
                *(f"{f.id} {f.selectors} {source_of(f).decode('latin-1')}" for f in files)
            ),
            "tracked files": digest(git.state(Path(found.root), self._site.config.environment)),
            "pytest arguments": digest(*self._request.arguments),
            "golden list": self._lists.golden_digest,
            "skip and flaky lists": self._lists.digest(),
            "durations": self._lists.sharding.digest(),
        }

    def _fingerprint(self, found: Discovered) -> str:
        request, site, config = self._request, self._site, self._site.config
        folders = sorted({folder for file in found.files for folder in Path(file.path).parents})
        files = [*found.files, *(File("", str(folder / "conftest.py")) for folder in folders)]
        sources = [digest(repr(file), source_of(file).decode("latin-1")) for file in files]
        sources.append(git.state(Path(found.root), config.environment))
        variables = rerun_settings(
            config, [*_TELLING, *known_variables(config, config.environment)]
        )
        asked = (request.arguments, request.shard, request.expected, self._lists.digest())
        balance = [self._lists.sharding.digest()] if request.durations else []
        machine = (site.pool.inventory.describe(), self._prepared.software)
        needs = repr(config.project.devices.needs)
        return digest(repr(asked), repr(machine), needs, *variables, *sources, *balance)

    def _phase(
        self,
        need: Need,
        files: Sequence[File],
        pool: WorkerPool,
        collection: Collection,
        execution: Execution,
        history: SuiteHistory,
    ) -> None:
        journal = self._journal
        journal.activity = f"collecting {plural(len(files), 'file')}"
        collection.begin(need, files, pool.size)
        pool.work(collection)
        execution.begin(need, files, history.forecast(), pool.size)
        journal.activity = ""
        left = plural(len(execution.backlog), "test")
        journal.progress.line(
            f"jaxci: {phase_of(need)} phase: {left}, {plural(pool.size, 'worker')}"
        )
        pool.work(execution)

    def _can_lease(self, need: Need, files: Sequence[File]) -> bool:
        try:
            self._site.pool.order(need)
        except MachineError as error:
            text = f"Tests in {files[0].id} cannot run. {error}"
            self._journal.recorder.emit(Problem(Cause.MACHINE, text))
            return False
        return True

    def _on_whole_devices(self, need: Need, execution: Execution, listings: Listings) -> None:
        """After the other workers have gone, since an exclusive lease would wait for them."""
        if execution.need_whole_device and not execution.stopped:
            execution.backlog, execution.shared = Backlog(execution.need_whole_device), False
            whole = replace(need, exclusive=True)
            with self._site.workers(whole, self._journal, listings=listings) as pool:
                pool.work(execution)

    def _point_out_small_leases(self, files: Sequence[File]) -> None:
        site, journal = self._site, self._journal
        check = SkipCheck(journal.recorder.run, files, len(site.pool.group()))
        if len(site.pool.group()) > 1 and len(check.backlog) and not journal.quarantine.broken:
            journal.progress.line("jaxci: checking whether skipped tests would run on all devices")
            site = site.with_setup(coverage="")._replace(jobs=1)
            with site.workers(Need(devices=None), WaitMonitor(), self._solitary) as pool:
                pool.work(check)
            journal.recorder.emit(*map(Notice, check.advice(site.spec.setup.marker)))

    def _rerun_command(self, program: str) -> str:
        """All that comes before the test's id."""
        request, config = self._request, self._site.config
        options = {
            "--python": request.python,
            "--plugin": request.plugin and "=".join(map(str, request.plugin)),
            "--platform": request.platform,
            "--timeout": request.timeout != SuiteRequest().timeout and f"{request.timeout:g}",
        }
        words = [program, "suite", *(f"{k}={v}" for k, v in options.items() if v)]
        if request.jax_tests:
            words.append("--jax-tests")
        if request.fresh_env:
            words.append("--wheels" if request.wheels else "--fresh-env")
        words.append(rerun_results(config, self._results.path))
        environment = rerun_environment(config, config.environment, _TELLING)
        return " ".join([*environment, shlex.join(words)])

    def _rerun(self, file: File) -> tuple[str, str, str]:
        request = self._request
        base = self._site.spec.cwd if request.jax_tests else Path.cwd()
        inside = Path(file.path).is_relative_to(base)
        path = os.path.relpath(file.path, base) if inside else file.path
        after = " ".join(["--", *shown(request.arguments)]) if request.arguments else ""
        return self._rerun_start, path, after
