"""`jaxci test`: plan the Bazel commands, list the tests, run each phase, write the reports."""

from collections.abc import Iterator

from jaxci.bazel_test.coverage import Coverage
from jaxci.bazel_test.listing import TargetListing
from jaxci.bazel_test.phase import PhaseRun, Tools
from jaxci.bazel_test.placing import Local, Paths, remote_inventory
from jaxci.bazel_test.plan import BazelTestPlan, BazelTestRequest
from jaxci.bazel_test.sanitizers import SANITIZERS
from jaxci.config.load import Config
from jaxci.devices.discovery import assume_devices
from jaxci.devices.lockdir import open_ledger
from jaxci.devices.pool import Pool, open_pool
from jaxci.devices.session import Session
from jaxci.devices.vendors import vendors_of
from jaxci.errors import UsageError
from jaxci.host.listener import Progress, notify
from jaxci.host.logs import open_text_log
from jaxci.host.machine import measure
from jaxci.job.contract import job
from jaxci.job.quarantine import Quarantine
from jaxci.job.recording import context_of, recording
from jaxci.model import Cause, Event, Inventory, Notice, Outcome, Problem, SoftwareFound
from jaxci.report.html.document import load_engine
from jaxci.results.directory import ResultsDirectory, fresh_results
from jaxci.results.envelope import Result, result_of_run
from jaxci.results.events import Recorder
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.run import Run
from jaxci.standalone.ledger import Ledger
from jaxci.toolchain.bazel import Bazel
from jaxci.workspace.flags import locked_software, prepare_bazel, with_python_version
from jaxci.workspace.remote import Remote
from jaxci.workspace.runner import BAZEL_LOG, Runner
from jaxci.workspace.xla_override import Override


@job
def run_tests(config: Config, request: BazelTestRequest) -> Result[Run]:
    """Runs Bazel tests on leased devices: the single-device ones, then the multi-device ones."""
    directory = request.results_dir or config.root / DEFAULT_RESULTS
    tests = _as_requested(config, request)
    # Cleared first: a run that cannot start must not leave the last one's green behind.
    with fresh_results(directory) as results:
        return result_of_run(tests.run_into(results), directory)


def describe_tests(config: Config, request: BazelTestRequest) -> str:
    """The commands that `run_tests` would run, as a shell script."""
    return _as_requested(config, request).describe()


def _as_requested(config: Config, request: BazelTestRequest) -> "TestJob":
    config.require_workspace()
    request = _with_checked_instrumentation(request)
    if request.wheels:  # First, since a preset's targets depend on it.
        from jaxci.wheels.in_place import with_wheels  # Slow to import.

        config, software = with_wheels(config)
        request = request._replace(software=software)
    # As with Bazel, a pattern that subtracts can only stand after `--`, among the flags.
    subtracted = [word for word in request.flags if word.startswith(("-/", "-@", "-:"))]
    request = request._replace(
        targets=[*(request.targets or config.project.test.targets), *subtracted],
        flags=[word for word in request.flags if word not in subtracted],
    )
    return TestJob(config, request, config.program)


def _with_checked_instrumentation(request: BazelTestRequest) -> BazelTestRequest:
    sanitizer, floor = request.sanitizer, request.coverage_floor
    if sanitizer not in (None, *SANITIZERS):
        raise UsageError(f"There is no sanitizer {sanitizer!r}.", f"Use {', '.join(SANITIZERS)}.")
    if floor is not None and not 0 <= floor <= 100:
        raise UsageError(f"A coverage floor of {floor} is not valid.", "Give 0 to 100 percent.")
    request = request._replace(coverage=request.coverage or floor is not None)
    if request.wheels and (request.coverage or sanitizer not in (None, "cuda")):
        raise UsageError(
            "--wheels tests code that is already built, so it cannot be instrumented.",
            "Leave --wheels out.",
        )
    return request


class TestJob:
    """One run of Bazel tests. `jaxci xla build` uses it too, for the tests that it has built."""

    def __init__(self, config: Config, request: BazelTestRequest, program: str) -> None:
        self._config = with_python_version(config)
        self._request = request
        self._program = program
        self._session = Session(config, dry_run=True)

    def _plan(
        self, assumed: Inventory | None = None, probed: bool = False
    ) -> tuple[BazelTestPlan, Ledger]:
        config, session = self._config, self._session
        ledger = open_ledger(config.settings.lock_dir)
        paths = Paths(
            session.launcher_command(),
            session.readable_paths(),
            session.writable_paths(),
            session.directory / "events",
        )
        if config.settings.remote_tests:
            remote = Remote(config, config.settings.accelerator, self._request.flags)
            pool = Pool(remote_inventory(config, remote), config.settings, vendors_of(config))
        elif assumed:
            pool = Pool(assumed, config.settings, vendors_of(config))
        else:
            pool = open_pool(config, ledger, probed)
        return BazelTestPlan(config, pool, measure(), paths, self._request), ledger

    def describe(self) -> str:
        assumed = None if self._config.settings.remote_tests else assume_devices(self._config)
        if assumed:
            notify(
                f"no {assumed.accelerator} driver is here; planning for {assumed.describe()}. "
                "JAXCI_ACCELERATOR_COUNT sets the number."
            )
        plan = self._plan(assumed)[0]
        plan.xla_flags = Override(self._config, plan.flags, "test", fetch=False).flags()
        return plan.describe(self._program)

    def run_into(self, results: ResultsDirectory) -> Run:
        self._session = Session(self._config)
        with self._session.opened():
            plan, ledger = self._plan(probed=True)
            inventory, software = plan.pool.inventory, locked_software(self._config)
            software |= {"sanitizer": self._request.sanitizer} if self._request.sanitizer else {}
            notify(f"testing on {inventory.describe()}")
            context = context_of(self._config, "test", inventory, software)
            with recording(self._config, context, results) as recorder:
                self._execute(plan, ledger, recorder, results)
        return recorder.run

    def _prepare(self, plan: BazelTestPlan, recorder: Recorder) -> Bazel:
        xla = Override(self._config, plan.flags, "test")
        plan.xla_flags = xla.flags()
        bazel = prepare_bazel(self._config)
        bazel = bazel._replace(startup=(*bazel.startup, *self._request.startup))
        bazel.environment.update(xla.environment())
        plan.remote.connect(bazel)
        recorder.emit(*map(Notice, (*bazel.notices, *plan.remote.notices)))
        if isinstance(plan.placing, Local) and plan.placing.shares_results:
            plan.placing.share_launcher(bazel.output_base(self._config.cwd))
        software = xla.confirm(bazel, plan.options()) | dict(self._request.software)
        if software:
            recorder.emit(SoftwareFound(software))
        recorder.emit(*map(Notice, xla.notices))
        return bazel

    def _execute(
        self, plan: BazelTestPlan, ledger: Ledger, recorder: Recorder, results: ResultsDirectory
    ) -> None:
        config, session = self._config, self._session
        bazel = self._prepare(plan, recorder)
        with open_text_log(results.claim(BAZEL_LOG)) as log, Progress() as progress:
            runner = Runner(bazel, plan.remote, config.cwd, plan.paths.events, log, progress)
            runner.idle_tasks.append(lambda: load_engine(config.settings.cache_dir))
            quarantine = Quarantine(config, plan.pool.inventory, session, recorder, progress)
            shared = (plan, runner, ledger, session, quarantine, recorder, results, config.settings)
            tools = Tools(*shared, versions={}, coverage=Coverage(), sanitized=set())
            listing = TargetListing(
                plan, config.project, recorder, plan.rerun_command(self._program, results.path)
            )
            phases = listing.phases(runner)
            progress.total = sum(len(phase.tests) for phase in phases)
            for phase in phases:
                PhaseRun(tools, phase).run()
            recorder.emit(*self._instrumentation_results(tools))
            # The commands that --dry-run prints can then be typed by hand.
            session.publish(ledger, {t.label: t.spec for phase in phases for t in phase.tests})

    def _instrumentation_results(self, tools: Tools) -> Iterator[Event]:
        request, outcomes = self._request, set(tools.recorder.run.counts())
        if Outcome.PASSED not in outcomes or Outcome.BUILD_FAILED in outcomes:
            return  # The run is red for a reason of its own.
        if request.sanitizer and not tools.sanitized and not any(o.is_failure for o in outcomes):
            text = f"No test ran code under --sanitizer {request.sanitizer}, so it checked nothing."
            yield Problem(Cause.TESTS, f"{text} Name tests of native code that Bazel builds.")
        if request.coverage:
            yield from tools.coverage.report(tools.results, request.coverage_floor)
