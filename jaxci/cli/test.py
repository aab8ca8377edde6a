from pathlib import Path

import click

from jaxci.bazel_test.job import describe_tests, run_tests
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.bazel_test.sanitizers import SANITIZERS
from jaxci.cli import common
from jaxci.cli.reporting import run_and_print
from jaxci.model import MULTI, SINGLE
from jaxci.results.exit_codes import Exit


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@click.option("--phase", type=click.Choice([SINGLE, MULTI]), help="Run only this phase.")
@click.option(
    "--wheels",
    is_flag=True,
    help="Test the wheels in JAXCI_OUTPUT_DIR in place of the locked ones.",
)
@click.option(
    "--sanitizer",
    type=click.Choice(SANITIZERS),
    help="Build and run native code under this sanitizer.",
)
@click.option("--coverage", is_flag=True, help="Write the line coverage of Python and C++ as LCOV.")
@click.option(
    "--coverage-floor",
    type=float,
    metavar="PERCENT",
    help="Measure coverage, and fail if fewer of the lines ran.",
)
@common.only_option
@common.dry_run_option
@common.results_dir_option()
@common.json_option
def command(
    targets: tuple[str, ...],
    only: tuple[str, ...],
    phase: str | None,
    wheels: bool,
    sanitizer: str | None,
    coverage: bool,
    coverage_floor: float | None,
    dry_run: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
) -> int:
    """Run Bazel tests on accelerators: single-device tests, then multi-device ones.

    Example: jaxci test //tests/... --phase single -- --runs_per_test=3
    """
    phases = [phase] if phase else [SINGLE, MULTI]
    targets = only or targets
    request = BazelTestRequest(
        targets,
        phases,
        passed,
        wheels=wheels,
        results_dir=results_dir,
        sanitizer=sanitizer,
        coverage=coverage,
        coverage_floor=coverage_floor,
    )
    if dry_run:
        common.print_plan(describe_tests(common.current_config(), request), as_json)
        return Exit.SUCCESS
    return run_and_print(run_tests, request, as_json)
