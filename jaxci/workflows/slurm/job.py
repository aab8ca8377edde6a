"""`jaxci suite --slurm N`: check the request, submit the shards, watch them, merge them."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import JaxciError, MachineError, UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.listener import notify
from jaxci.host.process import capture
from jaxci.job.contract import job
from jaxci.model import Cause
from jaxci.results.directory import SLURM, ResultsDirectory, fresh_results
from jaxci.results.envelope import Result
from jaxci.results.events import run_in
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.run import Run
from jaxci.suite.lists import Lists
from jaxci.suite.merge import MergeRequest, Remarks, merge_into
from jaxci.suite.request import SuiteRequest, check_request, with_defaults
from jaxci.suite.sharding import Sharding
from jaxci.text import plural
from jaxci.workflows.slurm import plan as plans
from jaxci.workflows.slurm.commands import Slurm, sbatch_options
from jaxci.workflows.slurm.script import batch_script, shard_options
from jaxci.workflows.slurm.starts import all_starts, last_start
from jaxci.workflows.slurm.supervisor import Supervisor

DURATIONS = f"{SLURM}/durations.json"
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext2/ext3", "overlayfs", "tmpfs", "xfs")
_COMPILED = "compiled"
_MAX_FAULTS = 5


class SlurmRequest(NamedTuple):
    suite: SuiteRequest
    shards: int


@job
def run_on_slurm(config: Config, request: SlurmRequest) -> Result[Run]:
    """Runs a suite's shards as a job array, and gives one result, as `jaxci merge` does."""
    suite = request.suite
    directory = config.started_in / (suite.results_dir or config.root / DEFAULT_RESULTS)
    _check(config, suite, directory)
    lists = Lists(with_defaults(config, suite), Cache(config.settings.cache_dir))
    fingerprint = plans.fingerprint_of(config, suite, lists)
    # Not cleared yet, since even a new run must first find the last run's jobs.
    with fresh_results(directory, resume=True) as results:
        results.clear(keep=SLURM)
        _warn_if_local(config, directory)
        plan = _plan_to_resume(config, request, fingerprint, results)
        is_resumed, plan = bool(plan), plan or _new_plan(config, request, fingerprint, results)
        durations = plans.balancing_durations(directory / SLURM, plan)
        slurm, own = Slurm(config, plan.name), directory / SLURM / plan.name
        shard = suite._replace(
            durations=durations if durations.exists() else None,
            merged_in=directory,
            shared_cache=own / _COMPILED,
        )
        script = batch_script(config, shard, plan.shards, own)
        supervisor = Supervisor(slurm, script, own, plan.shards)
        interrupted = _supervise(slurm, supervisor, is_resumed)
        shutil.rmtree(own / _COMPILED, ignore_errors=True)
        return _merge(config, suite, plan, supervisor, results, interrupted)


def _check(config: Config, suite: SuiteRequest, directory: Path) -> None:
    check_request(config, suite)
    sbatch_options(config)
    if suite.shard != (1, 1):
        raise UsageError("--slurm makes the shards itself.", "Leave out --shard.")
    if "\\" in str(directory):
        raise UsageError(
            f"Slurm cannot write its logs under {directory}, which has a backslash.",
            "Choose another --results-dir.",
        )
    if not shutil.which("sbatch", path=config.environment.get("PATH", os.defpath)):
        raise MachineError(
            "--slurm needs sbatch, which is not on PATH.",
            "Run this on a login node of a Slurm cluster.",
        )


def _warn_if_local(config: Config, directory: Path) -> None:
    """Warns now, since only a job can tell for sure and it may be queued for hours."""
    kind = capture(["stat", "--file-system", "--format=%T", directory], config.environment, 30)
    if kind.stdout.strip() in _LOCAL_FILE_SYSTEMS:
        notify(f"warning: {directory} is on this machine's own disk; the nodes must mount it too")


def _plan_to_resume(
    config: Config, request: SlurmRequest, fingerprint: str, results: ResultsDirectory
) -> plans.Plan | None:
    """The stored plan, if --resume may continue it. Otherwise cancels the last run's jobs."""
    plan = plans.read_plan(results.path / SLURM)
    if plan and request.suite.resume:
        plans.require_same_request(plan, request.shards, fingerprint)
        for number in range(1, plan.shards + 1):
            start = last_start(results.path / SLURM / plan.name / str(number))
            if start and (run := run_in(start.directory)):
                plans.require_same_build(config, plan, run)
        return plan
    if plan:
        _cancel(Slurm(config, plan.name))
    elif request.suite.resume:
        notify(f"{results.path} holds no run on Slurm to resume; starting one")
    return None


def _new_plan(
    config: Config, request: SlurmRequest, fingerprint: str, results: ResultsDirectory
) -> plans.Plan:
    source = request.suite.durations or _recorded_durations(config, request.suite)
    try:
        Sharding((1, request.shards), source)
        durations = source.read_bytes()  # Now, since it may be among the last run's results.
    except UsageError:  # The cache has none yet. The user's own file was checked with the lists.
        durations = None
    results.clear()
    # Jobs of an earlier run may still be ending, and make their directories again as they write.
    if plans.holds_only_jobs(results.path / SLURM):
        results.note(SLURM)
    return plans.write_plan(results.subdirectory(SLURM), request.shards, fingerprint, durations)


def _recorded_durations(config: Config, suite: SuiteRequest) -> Path:
    """One file for each selection, since the times of tests that do not run would unbalance it."""
    selection = SuiteRequest(
        suite.paths, arguments=suite.arguments, jax_tests=suite.jax_tests, platform=suite.platform
    )
    backend = suite.plugin[0] if suite.plugin else config.settings.accelerator or ""
    key = digest(str(config.root), backend, *shard_options(selection))
    return Cache(config.settings.cache_dir).directory("slurm-durations") / f"{key}.json"


def _supervise(slurm: Slurm, supervisor: Supervisor, is_resumed: bool) -> bool:
    """Submits the shards and watches them to the end. Returns whether Ctrl-C ended the run."""
    try:
        try:
            if is_resumed:
                supervisor.attach()
            supervisor.submit()
        except JaxciError as error:
            # An sbatch that got no answer may still have submitted jobs. A resumed run cancels
            # nothing, so that the jobs which it attached to go on.
            if not is_resumed and isinstance(error, MachineError):
                _cancel(slurm)
            raise
        try:
            supervisor.watch()
        except (JaxciError, OSError):
            _cancel(slurm)
            raise
    except KeyboardInterrupt:
        notify("cancelling the jobs")
        _cancel(slurm)
        return True
    # A finished shard's job is just exiting, unless Slurm took its node for lost and requeued it.
    _cancel(slurm, *([] if supervisor.problems else ["--state=PENDING"]))
    return False


def _cancel(slurm: Slurm, *filters: str) -> None:
    with suppress(KeyboardInterrupt), deferred_interrupts():
        try:
            slurm.cancel(*filters)
        except MachineError as error:
            notify(f"warning: {error}")


def _merge(
    config: Config,
    suite: SuiteRequest,
    plan: plans.Plan,
    supervisor: Supervisor,
    results: ResultsDirectory,
    interrupted: bool,
) -> Result[Run]:
    starts = [shard.start for shard in supervisor.shards if shard.start]
    runs = {start.directory: run for start in starts if (run := run_in(start.directory))}
    shards = [path for path, run in runs.items() if run.suite]
    problems = supervisor.problems + plans.mixed_builds(config, plan, runs.values())
    remarks = Remarks([*_notices(supervisor, runs)], problems, interrupted)
    if not shards and interrupted:
        raise KeyboardInterrupt
    if not shards and supervisor.problems:
        raise _error_without_results(supervisor)
    # A damaged log is left to the merge, which says what is wrong with it.
    shards = shards if remarks.is_partial else [start.directory for start in starts]
    lists = with_defaults(config, suite)
    durations = None if remarks.is_partial else results.path / DURATIONS
    request = MergeRequest(
        shards, lists.expected, lists.update_golden, lists.passing, lists.failing, durations
    )
    result = merge_into(config, request, results, remarks)
    if durations:
        with suppress(OSError, JaxciError):  # Without them, the next run is only less balanced.
            write_atomically(_recorded_durations(config, suite), durations.read_bytes())
    return result


def _error_without_results(supervisor: Supervisor) -> JaxciError:
    problem = min(supervisor.problems, key=lambda each: each.cause is not Cause.USAGE)
    if problem.cause is Cause.USAGE:
        return UsageError(problem.text, "The other shards were cancelled.")
    # The nodes' faults come last, since they are the cause and end with their own advice.
    faults = list(_left_out(supervisor))[:_MAX_FAULTS]
    return MachineError("\n".join([problem.text, *faults]), "Correct that, and run it again.")


def _left_out(supervisor: Supervisor) -> Iterator[str]:
    """One sentence for each fault, with all the nodes that have it."""
    for reason in dict.fromkeys(supervisor.left_out.values()):
        nodes = sorted(node for node, why in supervisor.left_out.items() if why == reason)
        subject = f"nodes {', '.join(nodes)} were" if nodes[1:] else f"node {nodes[0]} was"
        yield f"The {subject} left out: {reason}"


def _notices(supervisor: Supervisor, runs: dict[Path, Run]) -> Iterator[str]:
    results = [result for run in runs.values() for result in run.results()]
    nodes = Counter({result.id: result.last.node for result in results if result.attempts}.values())
    counts = [f"{node} ({plural(count, 'test')})" for node, count in sorted(nodes.items())]
    if counts:
        yield f"Ran on {', '.join(counts)}."
    yield from _left_out(supervisor)
    for shard in supervisor.shards:
        if len(starts := all_starts(shard.directory)) > 1:
            places = ", then ".join(start.record.node for start in starts)
            yield f"Shard {shard.number} started {len(starts)} times: on {places}."
    if not all(shard.is_finished for shard in supervisor.shards):
        yield "The same command with --resume runs what is left."
