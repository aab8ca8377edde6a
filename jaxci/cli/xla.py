from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.cli.reporting import print_run
from jaxci.config import values
from jaxci.config.load import load_config
from jaxci.errors import RemoteError
from jaxci.host.listener import notify
from jaxci.model import Accelerator
from jaxci.results.exit_codes import Exit, for_cause, for_verdict
from jaxci.text import printable
from jaxci.xla import check as checking
from jaxci.xla import checkout as checkouts
from jaxci.xla_source.dependency import XlaDependency

if TYPE_CHECKING:
    from jaxci.xla.job import XlaBuild


@click.group()
def command() -> None:
    """Show, check, bump, check out and build the XLA of a repository.

    Example: jaxci xla show
    """


@command.command(cls=common.WithPassedFlags)
@common.json_option
def show(as_json: bool, passed: tuple[str, ...]) -> None:
    """List every pin of XLA, and say which is live.

    Example: jaxci xla show -- --config=bzlmod
    """
    common.print_report(checking.show(XlaDependency(common.current_config(), passed)), as_json)


@command.command(cls=common.WithPassedFlags)
@click.option("--pins-only", is_flag=True, help="Do not try the patches, so fetch nothing.")
@common.json_option
def check(pins_only: bool, as_json: bool, passed: tuple[str, ...]) -> Exit:
    """Check that the pins agree and that every patch applies.

    Example: JAXCI_CLONE_MAIN_XLA=1 jaxci xla check
    """
    declared = XlaDependency(common.current_config(), passed)
    findings = checking.check_pins(declared)
    try:
        if not pins_only:
            checking.check_patches(declared, findings)
    except RemoteError as error:
        findings.warnings.append("the patches were not tried")
        notify(f"error: {error}")
        common.print_report(findings, as_json)
        return Exit.REMOTE if findings.passed else Exit.TESTS_FAILED
    common.print_report(findings, as_json)
    return Exit.SUCCESS if findings.passed else Exit.TESTS_FAILED


@command.command()
@click.argument("commit", type=Parsed("COMMIT", values.revision))
@click.option(
    "--sha256",
    type=Parsed("HEX", values.sha256),
    help="The archive's checksum.  [default: download it to find out]",
)
@click.option("--drop", multiple=True, metavar="PATCH", help="Delete this patch, merged or not.")
@common.json_option
def bump(commit: str, sha256: str | None, drop: tuple[str, ...], as_json: bool) -> Exit:
    """Move every pin to COMMIT, and drop the patches that it has.

    Example: jaxci xla bump main
    """
    from jaxci.xla.bump import bump as move

    result = move(XlaDependency(common.current_config()), commit, sha256, drop)
    common.print_report(result, as_json)
    return Exit.TESTS_FAILED if result.conflicts else Exit.SUCCESS


@command.command()
@common.json_option
def checkout(as_json: bool) -> None:
    """Print the path of a patched tree of XLA to work in.

    Example: cd "$(jaxci xla checkout)"
    """
    tree = checkouts.checkout(XlaDependency(common.current_config()))
    common.print_either({"format": 1, "tree": tree}, str(tree), as_json)


@command.command()
@common.json_option
def export(as_json: bool) -> None:
    """Turn the new commits of `jaxci xla checkout` into patches of the series.

    Example: git -C "$(jaxci xla checkout)" commit -am 'Fix it' && jaxci xla export
    """
    config, tree = common.current_config(), None
    if owner := checkouts.owner_of(config):
        config, tree = load_config(config.environment, owner), config.root
    common.print_each("files", checkouts.export(XlaDependency(config), tree), as_json)


def _size(name: str, default: str, what: str) -> common.Decorator:
    help = f"Refuse to start with less {what}.  [default: {default}]"
    return click.option(name, type=Parsed("SIZE", values.size), default=default, help=help)


@command.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@click.option(
    "--backend",
    type=click.Choice(["cuda", "cpu"], case_sensitive=False),
    help="[default: cuda, or cpu if JAXCI_ACCELERATOR is simulated]",
)
@click.option("--test", is_flag=True, help="Then run the tests among the targets, under leases.")
@click.option("--configure", multiple=True, metavar="ARG", help="An argument for configure.py.")
@_size("--min-disk", "20GiB", "free space")
@_size("--min-memory", "8GiB", "RAM")
@common.dry_run_option
@common.results_dir_option()
@common.json_option
def build(
    backend: str | None,
    dry_run: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
    **options: Any,
) -> Exit:
    """Configure and build XLA itself (default: //xla/...).

    Example: jaxci xla build --test //xla/backends/gpu/tests:gpu_atomic_test
    """
    from jaxci.xla.job import XlaBuild, XlaBuildRequest

    config = common.current_config()
    accelerator = config.settings.accelerator
    if not backend and accelerator in (Accelerator.ROCM, Accelerator.TPU):
        raise click.UsageError(f"This builds for cuda or cpu, not {accelerator}. Give --backend.")
    cuda = backend == "cuda" if backend else accelerator is not Accelerator.SIMULATED
    job = XlaBuild(
        config, XlaBuildRequest(cuda=cuda, flags=passed, **options), common.program_name()
    )
    if dry_run:
        job.prepare(check_room=False)
        common.print_plan(job.describe(), as_json)
        return Exit.SUCCESS
    return _build(job, options["test"], results_dir or job.default_results(), as_json)


def _build(job: "XlaBuild", test: bool, directory: Path, as_json: bool) -> Exit:
    from jaxci.results.directory import fresh_results
    from jaxci.results.verdict import judge

    with fresh_results(directory) as results:
        job.prepare(check_room=True)
        built = job.build(results)
        if built.problem or not test:
            common.print_report(built, as_json)
            return for_cause(built.problem.cause) if built.problem else Exit.SUCCESS
        click.echo(printable(built.text()), err=as_json)
        run = job.tests(directory).run_into(results)
    print_run(run, directory, as_json)
    return for_verdict(judge(run))
