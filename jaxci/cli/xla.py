from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.cli.reporting import print_run
from jaxci.config import values
from jaxci.results.exit_codes import Exit
from jaxci.text import printable
from jaxci.xla import check as checking
from jaxci.xla import checkout as checkouts
from jaxci.xla.request import MIN_DISK, MIN_MEMORY, XlaBuildRequest


@click.group()
def command() -> None:
    """Show, check, bump, check out and build the XLA of a repository.

    Example: jaxci xla show
    """


@command.command(cls=common.WithPassedFlags)
@common.json_option
def show(as_json: bool, passed: tuple[str, ...]) -> None:
    """List every pin of XLA, and say which one Bazel uses.

    Example: jaxci xla show -- --config=bzlmod
    """
    common.print_report(checking.show(common.current_config(), passed), as_json)


@command.command(cls=common.WithPassedFlags)
@click.option("--pins-only", is_flag=True, help="Only compare the pins. No XLA is fetched.")
@common.json_option
def check(pins_only: bool, as_json: bool, passed: tuple[str, ...]) -> Exit:
    """Check that the pins agree and that every patch applies.

    Example: JAXCI_CLONE_MAIN_XLA=1 jaxci xla check
    """
    result = checking.check(common.current_config(), passed, pins_only)
    common.print_report(result.findings, as_json)
    return result.exit_code


@command.command()
@click.argument("commit", type=Parsed("COMMIT", values.revision))
@click.option(
    "--sha256",
    type=Parsed("HEX", values.sha256),
    help="The archive's checksum.  [default: download it to find out]",
)
@click.option(
    "--drop",
    multiple=True,
    metavar="PATCH",
    help="Also delete this patch, such as one that conflicts.",
)
@common.json_option
def bump(commit: str, sha256: str | None, drop: tuple[str, ...], as_json: bool) -> Exit:
    """Move every pin to COMMIT, and delete the patches that are already upstream.

    Example: jaxci xla bump main
    """
    from jaxci.xla.bump import bump as move

    result = move(common.current_config(), commit, sha256, drop)
    common.print_report(result, as_json)
    return result.exit_code


@command.command()
@common.json_option
def checkout(as_json: bool) -> None:
    """Print the path of a patched tree of XLA to work in.

    Example: cd "$(jaxci xla checkout)"
    """
    tree = checkouts.checkout(common.current_config())
    common.print_either({"format": 1, "tree": tree}, str(tree), as_json)


@command.command()
@common.json_option
def export(as_json: bool) -> None:
    """Turn the new commits of `jaxci xla checkout` into patches of the series.

    Example: git -C "$(jaxci xla checkout)" commit -am 'Fix it' && jaxci xla export
    """
    common.print_each("files", checkouts.export(common.current_config()), as_json)


def _size(name: str, mebibytes: int, what: str) -> common.Decorator:
    default = f"{mebibytes >> 10}GiB"
    help = f"Refuse to start with less {what}.  [default: {default}]"
    return click.option(name, type=Parsed("SIZE", values.size), default=default, help=help)


@command.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@click.option(
    "--backend",
    type=click.Choice(["cuda", "cpu"], case_sensitive=False),
    help="What to build for.  [default: cuda, or cpu if JAXCI_ACCELERATOR is simulated]",
)
@click.option("--test", is_flag=True, help="Then run the tests among the targets, under leases.")
@click.option("--configure", multiple=True, metavar="ARG", help="An argument for configure.py.")
@_size("--min-disk", MIN_DISK, "free space")
@_size("--min-memory", MIN_MEMORY, "RAM")
@common.dry_run_option
@common.results_dir_option()
@common.json_option
def build(dry_run: bool, as_json: bool, passed: tuple[str, ...], **options: Any) -> int:
    """Configure and build XLA itself (default: //xla/...).

    Example: jaxci xla build --test //xla/backends/gpu/tests:gpu_atomic_test
    """
    from jaxci.xla.job import build_xla, describe_build

    def print_build(summary: str) -> None:
        click.echo(printable(summary), err=as_json)

    request = XlaBuildRequest(flags=passed, before_tests=print_build, **options)
    if dry_run:
        common.print_plan(describe_build(common.current_config(), request), as_json)
        return Exit.SUCCESS
    result = common.run_job(build_xla, request)
    if result.details.run and result.directory:
        print_run(result.details.run, result.directory, as_json)
    else:
        common.print_report(result.details.build, as_json)
    return result.exit_code
