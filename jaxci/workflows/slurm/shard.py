"""What a job does on its node: `jaxci suite --shard --resume`, and a record of how that ended."""

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.slurm_grant import slurm_node
from jaxci.errors import JaxciError
from jaxci.host.listener import notify
from jaxci.host.machine import Machine, measure
from jaxci.job.contract import job
from jaxci.job.recording import CannotResume
from jaxci.model import Cause
from jaxci.results.directory import EVENTS, JUNIT
from jaxci.results.envelope import Result, result_of_run
from jaxci.results.events import read_run
from jaxci.results.exit_codes import Exit, for_error
from jaxci.results.run import Run
from jaxci.suite.job import run_suite
from jaxci.suite.request import SuiteRequest
from jaxci.workflows.slurm.starts import Start, StartRecord, begin_start, last_start


@job
def run_shard(config: Config, request: SuiteRequest) -> Result[Run]:
    """`request.results_dir` is the shard's directory, which holds all of its starts."""
    assert request.results_dir
    environment, last = config.environment, last_start(request.results_dir)
    if last and last.record.is_finished:  # Slurm requeued a job that was just ending.
        return result_of_run(read_run(last.directory / EVENTS), last.directory)
    id = f"{environment.get('SLURM_ARRAY_JOB_ID')}_{request.shard[0]}"
    start = begin_start(request.results_dir, StartRecord(id, slurm_node(environment)), last)
    jobs = request.jobs or config.settings.local_test_jobs or _room_in_allocation(config)
    try:
        result = _resume(config, request._replace(results_dir=start.directory, jobs=jobs))
    except KeyboardInterrupt:
        _end(start, Exit.INTERRUPTED, "")
        raise
    except JaxciError as error:
        _end(start, for_error(error), str(error))
        raise
    reasons = [problem.text for problem in result.problems if problem.cause is not Cause.TESTS]
    _end(start, result.exit_code, "\n".join(reasons))
    return result


def _resume(config: Config, request: SuiteRequest) -> Result[Run]:
    assert request.results_dir
    try:
        return run_suite(config, request)
    except CannotResume as refusal:
        # As when this node has another driver. A failure must not be lost by starting again.
        earlier = read_run(request.results_dir / EVENTS)
        if any(r.outcome.is_failure or r.flaky for r in earlier.results()) or any(
            problem.cause is Cause.TESTS for problem in earlier.problems
        ):
            raise
        notify(f"{refusal.problem} No test had failed, so the shard starts from the beginning.")
    return run_suite(config, request._replace(resume=False))


def _end(start: Start, status: int, reason: str) -> None:
    # A CI system that gathers **/junit.xml must find each test once, in the merged run.
    (start.directory / JUNIT).unlink(missing_ok=True)
    start._replace(record=replace(start.record, status=int(status), reason=reason)).save()


def _room_in_allocation(config: Config) -> int:
    """The workers that fit in what Slurm granted, which not every cluster enforces."""

    def granted(name: str) -> int:
        text = config.environment.get(name, "")
        return int(text) if text.isdecimal() else 0

    node, cpus = measure(), granted("SLURM_CPUS_ON_NODE")
    memory = granted("SLURM_MEM_PER_NODE") or granted("SLURM_MEM_PER_CPU") * cpus
    own = Machine(min(node.cores, cpus or node.cores), min(node.memory, memory or node.memory))
    return own.room_for_tests(config.settings.host_memory_per_test)
