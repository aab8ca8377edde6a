from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.config import values
from jaxci.host.listener import notify
from jaxci.results.exit_codes import Exit

_wheels = click.argument(
    "wheels", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="WHEEL..."
)
_pythons = click.option(
    "--python-version",
    "pythons",
    multiple=True,
    type=Parsed("X.Y,...|all", values.python_versions),
    callback=lambda _context, _option, lists: [version for each in lists for version in each],
    help="Which Pythons; all means every locked one.  [default: JAXCI_HERMETIC_PYTHON_VERSION]",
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
    pythons: list[str],
    reproduce: bool,
    no_test: bool,
    dry_run: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
) -> int:
    """Build the artifacts of jaxci.toml into JAXCI_OUTPUT_DIR, if they all pass every check.

    An artifact is a Bazel target, or a PEP 517 project that is built with the locked compilers.

    Example: JAXCI_ARTIFACT_TYPE=release jaxci wheel build --python-version all --reproduce
    """
    from jaxci.wheels.job import WheelBuildRequest, build_wheels, describe_build

    config = common.current_config()
    request = WheelBuildRequest(artifacts, pythons, passed, not no_test, reproduce, results_dir)
    if dry_run:
        common.print_plan(describe_build(config, request), as_json)
        return Exit.SUCCESS
    result = build_wheels(config, request)
    common.print_report(result.details, as_json)
    if not result.details.passed:
        notify("a check failed, so no wheel was published")
    return result.exit_code


@command.command()
@_wheels
@click.option(
    "--architectures",
    type=Parsed("LIST", values.compute_capabilities),
    help="The GPU architectures that it must hold, such as 8.0,9.0.",
)
@click.option("--allow", multiple=True, metavar="GLOB", help="A further library that it may need.")
@click.option(
    "--max-size",
    type=Parsed("SIZE", values.size),
    help="The largest size allowed.  [default: wheels.max_size]",
)
@common.json_option
def audit(
    wheels: tuple[Path, ...],
    architectures: tuple[str, ...] | None,
    allow: tuple[str, ...],
    max_size: int | None,
    as_json: bool,
) -> int:
    """Check anyone's wheels and sdists against their own tags and metadata.

    Example: jaxci wheel audit dist/*.whl
    """
    from jaxci.wheels.job import WheelAuditRequest, audit_wheels

    request = WheelAuditRequest(wheels, architectures, allow, max_size)
    result = audit_wheels(common.current_config(), request)
    common.print_report(result.details, as_json)
    return result.exit_code


@command.command()
@_wheels
@_pythons
@click.option(
    "--smoke",
    type=common.FILE,
    help="A Python script to run there.  [default: the artifact's, by the manifest]",
)
@common.json_option
def test(wheels: tuple[Path, ...], pythons: list[str], smoke: Path | None, as_json: bool) -> int:
    """Install wheels together in a clean environment, and test them under a lease.

    Example: jaxci wheel test dist/*.whl --python-version all
    """
    from jaxci.wheels.job import WheelTestRequest, install_and_test

    result = install_and_test(common.current_config(), WheelTestRequest(wheels, pythons, smoke))
    common.print_report(result.details, as_json)
    return result.exit_code
