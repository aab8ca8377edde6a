import click

from jaxci.cli import common
from jaxci.cli.bazel import exec_bazel
from jaxci.workspace.plain_build import PlainBuild


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@common.dry_run_option
def command(targets: tuple[str, ...], dry_run: bool, passed: tuple[str, ...]) -> None:
    """Build targets (default: bazel.targets) for the accelerator. It needs no working device.

    Example: JAXCI_ACCELERATOR=cuda jaxci build //kernels/...
    """
    build = PlainBuild(common.current_config(), targets, passed)
    if dry_run:
        click.echo(build.describe())
    elif invocation := build.run_or_hand_over():
        exec_bazel(invocation)
