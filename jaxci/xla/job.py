"""`jaxci xla build`: get the source, configure, fetch, build, and then test if requested."""

import re
import time
from contextlib import suppress
from pathlib import Path

from jaxci.bazel import events as bep
from jaxci.bazel.flags import take_flag
from jaxci.bazel.profile import slowest_actions
from jaxci.config.load import Config
from jaxci.host.cache import Cache
from jaxci.host.files import write_atomically
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.listener import Progress, notify
from jaxci.host.logs import open_text_log
from jaxci.host.machine import measure
from jaxci.host.retry import retry
from jaxci.host.stored import readable_json
from jaxci.job.contract import job
from jaxci.model import Cause, Problem
from jaxci.report.html.file import add_page
from jaxci.results.directory import ResultsDirectory, fresh_results
from jaxci.results.envelope import Result
from jaxci.workspace.flags import prepare_bazel
from jaxci.workspace.runner import BazelExit, Runner
from jaxci.xla.configure import require_room
from jaxci.xla.plan import FETCH_PAUSES, XlaBuildPlan, fetch_source, preview_source
from jaxci.xla.report import LOG, REPORT, XlaBuildDetails, XlaBuildReport, result_of
from jaxci.xla.request import XlaBuildRequest, choose_backend, output_base, results_directory

_PROFILE = "build.profile.gz"
_SLOWEST = 10
_NOT_FETCHED = {"xla": "not fetched yet", "xla_patches": "none applied"}
_FETCH_FAILURE = re.compile(r"Error downloading|error occurred during the fetch of repository")


@job
def build_xla(config: Config, request: XlaBuildRequest) -> Result[XlaBuildDetails]:
    backend = choose_backend(config, request)
    report = XlaBuildReport(
        _NOT_FETCHED, "CUDA" if backend == "cuda" else "the CPU", tests_requested=request.test
    )
    run = None
    with fresh_results(results_directory(config, request)) as results:
        path = results.claim(REPORT)
        try:
            require_room(output_base(config), measure(), request.min_disk, request.min_memory)
            xla = fetch_source(config)
            assert xla.tree
            report.software = xla.software()
            plan = XlaBuildPlan(config, request, backend, xla.tree)
            plan.configure()
            _build(plan, results, report)
            _write(report, path, results)
            if request.test and not report.problem:
                request.before_tests(report.text())
                run = plan.tests(report.software).run_into(results)
        except KeyboardInterrupt:  # A run of tests that has started records its own.
            report.interrupted = True
            with suppress(KeyboardInterrupt):  # A second Ctrl-C changes nothing.
                _write(report, path, results)
    return result_of(report, run, results.path)


def describe_build(config: Config, request: XlaBuildRequest) -> str:
    """The commands that `build_xla` would run. Nothing is fetched or configured."""
    source, tree = preview_source(config)
    return XlaBuildPlan(config, request, choose_backend(config, request), tree).describe(source)


def _write(report: XlaBuildReport, path: Path, results: ResultsDirectory) -> None:
    with deferred_interrupts():
        write_atomically(path, readable_json(report))
        add_page(results, report.page())


def _build(plan: XlaBuildPlan, results: ResultsDirectory, report: XlaBuildReport) -> None:
    bazel = prepare_bazel(plan.config)
    bazel = bazel._replace(startup=(*bazel.startup, *plan.startup))
    plan.remote.connect(bazel)
    for notice in plan.remote.notices:
        notify(notice)
    started = time.monotonic()
    with (
        Cache(plan.config.settings.cache_dir).scratch() as scratch,
        open_text_log(results.claim(LOG)) as log,
        Progress() as progress,
    ):
        root, events = plan.config.root, scratch / "events"
        runner = Runner(bazel, plan.remote, root, events, log, progress, LOG)
        report.problem = _fetch(plan, runner) or _compile(plan, runner, results, report)
    report.seconds = round(time.monotonic() - started, 1)


def _fetch(plan: XlaBuildPlan, runner: Runner) -> Problem | None:
    """Has Bazel download the dependencies, and retries if a download fails."""

    def download_failure(end: BazelExit) -> str | None:
        is_download = end.failed and any(map(_FETCH_FAILURE.search, end.errors))
        return "a fetch failed" if is_download else None

    command = plan.command(*runner.flags, "--nobuild")
    end = retry(lambda: runner.run(command, lambda _: None), FETCH_PAUSES, download_failure)
    if download_failure(end):
        return Problem(Cause.REMOTE, end.problem().text)
    return end.problem() if end.failed else None


def _compile(
    plan: XlaBuildPlan, runner: Runner, results: ResultsDirectory, report: XlaBuildReport
) -> Problem | None:
    """Builds the targets, and adds the action counts and the slowest actions to `report`."""
    built: list[str] = []

    def on_event(event: bep.BuildEvent) -> None:
        if isinstance(event, bep.TargetBuilt):
            built.append(event.label)
        elif isinstance(event, bep.Metrics):
            report.executed, report.cached = event.executed, event.cached + event.up_to_date

    own_profile = take_flag(plan.request.flags, "profile")[0]
    profile = plan.config.root / own_profile if own_profile else results.claim(_PROFILE)
    end = runner.run(plan.command(*runner.flags, f"--profile={profile.absolute()}"), on_event)
    if total := report.executed + report.cached:
        report.cache_hit_rate = report.cached / total
    elif not end.failed:
        report.cache_hit_rate = 1.0
    report.slowest = slowest_actions(profile, _SLOWEST)
    if not end.failed and not built:
        return Problem(Cause.USAGE, "Nothing was built: the tag filters leave no target.")
    return end.problem() if end.failed else None
