from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.cli.reporting import run_and_print
from jaxci.config import values
from jaxci.job.contract import Job
from jaxci.results.run import Run
from jaxci.suite.backend import parse_plugin
from jaxci.suite.job import run_suite
from jaxci.suite.request import SuiteRequest


@click.command(cls=common.WithPassedFlags)
@click.argument(
    "paths", nargs=-1, type=common.PATH_OR_LABEL, metavar="[PATH]... [-- PYTEST_ARG...]"
)
@click.option("-k", "keyword", metavar="EXPRESSION", help="Select tests by name, as pytest does.")
@click.option("-m", "marks", metavar="EXPRESSION", help="Select tests by mark, as pytest does.")
@click.option("--python", metavar="P", help="The interpreter.  [default: JAXCI_PYTHON]")
@common.flag_option(
    "--fresh-env", "Run in a clean environment with JAXCI_JAX_VERSION and the project."
)
@common.flag_option("--wheels", "Run in a clean environment with the wheels in JAXCI_OUTPUT_DIR.")
@common.flag_option(
    "--jax-tests", "Fetch JAX's tests for the installed version. PATHs are within them."
)
@click.option("--plugin", type=Parsed("NAME=LIB", parse_plugin), help="A PJRT plugin to test.")
@click.option("--platform", metavar="NAME", help="The JAX platform to test.")
@click.option("-j", "--jobs", type=Parsed("N", values.count), help="Workers.  [default: what fits]")
@click.option(
    "--timeout",
    type=Parsed("S", values.seconds),
    default=SuiteRequest().timeout,
    help="Seconds for each test.  [default: 300]",
)
@click.option(
    "--shard", type=Parsed("K/N", values.shard), default="1/1", help="Run one of N parts."
)
@click.option(
    "--slurm", type=Parsed("N", values.count), help="Run N shards as Slurm jobs, and merge them."
)
@common.file_option(
    "--durations", "Balance the shards by these, from `jaxci merge --write-durations`."
)
@common.flag_option("--isolate", "Start a process for each test.")
@common.flag_option("--keep-order", "Run each file in its own order, in one worker.")
@common.flag_option("--resume", "Continue the run in the results directory.")
@common.flag_option("--compilation-cache", "Keep compiled programs from run to run.")
@common.flag_option("--no-compilation-cache", "Do not even share them among this run's workers.")
@common.flag_option("--no-fork", "Start each worker afresh, not from one that has imported jax.")
@common.flag_option("--keep-hlo", "Keep the StableHLO that each failing test last compiled.")
@common.flag_option("--record-ops", "Record which operations work, for `jaxci support`.")
@common.file_option("--expected", "The golden list. With it, only regressions fail the run.")
@common.flag_option("--update-golden", "Add new passes to the golden list, or make a first one.")
@common.file_option("--skip", "Patterns of tests not to run.")
@common.file_option("--flaky", "Patterns of tests whose failures do not count.")
@common.file_option("--passing", "Write the ids of the tests that passed here.")
@common.file_option("--failing", "Write the ids of the tests that failed here.")
@click.option("--default-golden", type=common.FILE, hidden=True)
@click.option("--shared-cache", type=common.DIRECTORY, hidden=True)
@click.option("--attempts", type=int, default=1, hidden=True)
@click.option("--reduce-in", type=common.DIRECTORY, hidden=True)
@click.option("--reduce-for", type=float, default=0.0, hidden=True)
@click.option("--merged-in", type=common.DIRECTORY, hidden=True)
@common.only_option
@common.results_dir_option()
@common.json_option
def command(
    keyword: str | None,
    marks: str | None,
    paths: tuple[str, ...],
    only: tuple[str, ...],
    slurm: int | None,
    as_json: bool,
    passed: tuple[str, ...],
    **options: Any,
) -> int:
    """Run a pytest or absltest suite against a backend, whatever crashes or hangs.

    Example: jaxci suite tests/ --plugin ext=libext.so --expected golden.txt
    """
    selection = [word for pair in (("-k", keyword), ("-m", marks)) if pair[1] for word in pair]
    request = SuiteRequest(only or paths, arguments=[*map(str, selection), *passed], **options)
    job, whole = _job_for(request, slurm)
    if request.reduce_in:  # `jaxci reduce` gives its own report, and removes these results.
        return common.run_job(job, whole).exit_code
    return run_and_print(job, whole, as_json)


def _job_for(request: SuiteRequest, slurm: int | None) -> tuple[Job[Any, Run], object]:
    if slurm:
        from jaxci.workflows.slurm.job import SlurmRequest, run_on_slurm

        return run_on_slurm, SlurmRequest(request, slurm)
    if request.merged_in:
        from jaxci.workflows.slurm.shard import run_shard

        return run_shard, request
    return run_suite, request
