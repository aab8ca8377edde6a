from pathlib import Path

import click

from jaxci.bazel_test.job import TestJob
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.cli import common
from jaxci.cli.reporting import print_run
from jaxci.model import MULTI, SINGLE
from jaxci.results.exit_codes import Exit, for_verdict
from jaxci.results.verdict import judge


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@click.option("--phase", type=click.Choice([SINGLE, MULTI]), help="Run this phase alone.")
@click.option("--wheels", is_flag=True, help="Use the wheels in JAXCI_OUTPUT_DIR, not the pinned.")
@common.dry_run_option
@common.results_dir_option()
@common.json_option
def command(
    targets: tuple[str, ...],
    phase: str | None,
    wheels: bool,
    dry_run: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
) -> Exit:
    """Run Bazel tests on accelerators: single-device tests, then multi-device ones.

    Example: jaxci test //tests/... --phase single -- --runs_per_test=3
    """
    config = common.current_config()
    # As with Bazel, a pattern that subtracts can only stand after `--`.
    subtracted = [word for word in passed if word.startswith(("-/", "-@", "-:"))]
    patterns = [*(targets or config.project.test.targets), *subtracted]
    flags = [word for word in passed if word not in subtracted]
    request = BazelTestRequest(patterns, [phase] if phase else [SINGLE, MULTI], flags)
    if wheels:
        from jaxci.wheels.in_place import with_wheels

        config, software = with_wheels(config)
        request = request._replace(software=software)
    job = TestJob(config, request, common.program_name())
    if dry_run:
        common.print_plan(job.describe(), as_json)
        return Exit.SUCCESS
    directory = results_dir or config.root / common.RESULTS
    run = job.run(directory)
    print_run(run, directory, as_json)
    return for_verdict(judge(run))
