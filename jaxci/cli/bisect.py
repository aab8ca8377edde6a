from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.config import values
from jaxci.github import actions
from jaxci.host.listener import notify
from jaxci.workflows.bisect.job import run_bisection
from jaxci.workflows.bisect.plan import BisectRequest
from jaxci.workflows.bisect.record import Over
from jaxci.workflows.bisect.report import summary


@click.command(cls=common.WithPassedFlags)
@click.argument("test", required=False, metavar="[TEST] [-- JAXCI_ARG...]")
@click.option("--good", metavar="REV", help="A commit or release on which the job passes.")
@click.option("--bad", metavar="REV", help="A later one on which the job fails.  [default: HEAD]")
@click.option(
    "--over",
    type=click.Choice([over.value for over in Over]),
    default=Over.COMMITS.value,
    help="What to search: your commits, XLA's commits or jax's releases.  [default: commits]",
)
@click.option(
    "--build",
    metavar="COMMAND",
    help="A shell command that builds each commit into the directory {build}.",
)
@click.option(
    "--logdir",
    type=common.DIRECTORY,
    help="Take the job, its failing tests and both ends from a red run or night.",
)
@click.option(
    "--budget",
    type=Parsed("SECONDS", values.seconds),
    help="Stop after this time, and report the range that is left.",
)
@common.flag_option("--resume", "Continue the bisection in the results directory.")
@click.option(
    "--results-dir",
    type=common.DIRECTORY,
    help="The results directory.  [default: test-artifacts/bisect in the repository]",
)
@common.json_option
def command(over: str, as_json: bool, passed: tuple[str, ...], **options: Any) -> int:
    """Find the commit, XLA commit or jax release with which a job began to fail.

    The job is the jaxci command after `--`. TEST limits the search to one test, class or file.

    Example: jaxci bisect --good v1.2 -- suite tests/linalg_test.py
    """
    common.check_job_arguments(passed)
    result = common.run_job(run_bisection, BisectRequest(passed, over=Over(over), **options))
    bisection = result.details
    common.print_either(bisection, summary(bisection, markdown=False).rstrip(), as_json)
    for problem in bisection.problems if as_json else ():
        notify(f"error: {problem.text}")
    actions.add_summary(summary(bisection, markdown=True))
    actions.set_outputs({"culprit": bisection.culprit or "", "results": result.directory})
    notify(f"results are in {result.directory}")
    return result.exit_code
