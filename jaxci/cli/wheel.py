from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.config import values
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.results.exit_codes import Exit
from jaxci.toolchain.python import choose_versions

_wheels = click.argument(
    "wheels", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="WHEEL..."
)
_pythons = click.option(
    "--python-version",
    "pythons",
    multiple=True,
    type=Parsed("X.Y,...|all", values.python_versions),
    help="all is every locked one.  [default: JAXCI_HERMETIC_PYTHON_VERSION]",
)


@click.group()
def command() -> None:
    """Build, audit and test wheels.

    Example: jaxci wheel build
    """


@command.command(cls=common.WithPassedFlags)
@click.argument(
    "artifacts",
    nargs=-1,
    metavar="[ARTIFACT]... [-- BAZEL_FLAG...]",
    shell_complete=common.completing(lambda config: config.project.wheels.artifacts),
)
@_pythons
@click.option(
    "--reproduce", is_flag=True, help="Build again elsewhere, and require the same bytes."
)
@click.option(
    "--no-test", is_flag=True, help="Do not test them as installed. The manifest says so."
)
@common.dry_run_option
@common.results_dir_option("test-artifacts/wheels")
@common.json_option
def build(
    artifacts: tuple[str, ...],
    pythons: tuple[list[str], ...],
    reproduce: bool,
    no_test: bool,
    dry_run: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
) -> Exit:
    """Build the artifacts of jaxci.toml into JAXCI_OUTPUT_DIR, if they all pass every check.

    Example: JAXCI_ARTIFACT_TYPE=release jaxci wheel build --python-version all --reproduce
    """
    from jaxci.wheels.job import build_wheels
    from jaxci.wheels.plan import WheelPlan

    config = common.current_config()
    plan = WheelPlan(
        config, artifacts, choose_versions(config, [v for p in pythons for v in p]), passed
    )
    if dry_run:
        common.print_plan(plan.describe(common.program_name()), as_json)
        return Exit.SUCCESS
    directory = results_dir or config.root / common.RESULTS / "wheels"
    report = build_wheels(plan, not no_test, reproduce, directory)
    common.print_report(report, as_json)
    if not report.passed:
        notify("a check failed, so no wheel was published")
    return Exit.SUCCESS if report.passed else Exit.TESTS_FAILED


@command.command()
@_wheels
@click.option(
    "--architectures",
    type=Parsed("LIST", values.compute_capabilities),
    help="The GPU architectures that it must hold, such as 8.0,9.0.",
)
@click.option("--allow", multiple=True, metavar="GLOB", help="A further library that it may need.")
@click.option("--max-size", type=Parsed("SIZE", values.size), help="[default: wheels.max_size]")
@common.json_option
def audit(
    wheels: tuple[Path, ...],
    architectures: tuple[str, ...] | None,
    allow: tuple[str, ...],
    max_size: int | None,
    as_json: bool,
) -> Exit:
    """Check anyone's wheels against their own tags and metadata.

    Example: jaxci wheel audit dist/*.whl
    """
    from jaxci.wheels.audit import Limits, audit_wheel
    from jaxci.wheels.report import WheelReport

    config = common.current_config()
    table = config.project.wheels
    size = max_size or values.size(table.max_size.strip())
    limits = Limits(size, [*table.allowed_libraries, *allow], architectures)
    with Cache(config.settings.cache_dir).scratch() as scratch:
        report = WheelReport([audit_wheel(path, limits, scratch) for path in wheels])
    common.print_report(report, as_json)
    return Exit.SUCCESS if report.passed else Exit.TESTS_FAILED


@command.command()
@_wheels
@_pythons
@click.option(
    "--smoke",
    type=common.FILE,
    help="A Python script to run there.  [default: the artifact's, by the manifest]",
)
@common.json_option
def test(
    wheels: tuple[Path, ...], pythons: tuple[list[str], ...], smoke: Path | None, as_json: bool
) -> Exit:
    """Install wheels together in a clean environment, and test them under a lease.

    Example: jaxci wheel test dist/*.whl --python-version all
    """
    from jaxci.wheels.installed import Tester, subject_of
    from jaxci.wheels.report import WheelReport

    config = common.current_config()
    subjects = [subject_of(config, path, smoke) for path in wheels]
    tester = Tester(config, subjects, choose_versions(config, [v for p in pythons for v in p]))
    report = WheelReport(tests=tester.test(subjects))
    common.print_report(report, as_json)
    return Exit.SUCCESS if report.passed else Exit.TESTS_FAILED
