import os

import click

from jaxci.cli import common
from jaxci.config.settings import refuse_unsupported
from jaxci.devices.discovery import choose_accelerator
from jaxci.host.process import replace_process
from jaxci.jobs.workspace import format_command, prepare_bazel, project_flags, with_python_version


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@common.dry_run_option
def command(targets: tuple[str, ...], dry_run: bool, passed: tuple[str, ...]) -> None:
    """Build targets (default: //...) for the accelerator. It needs no working device.

    Example: JAXCI_ACCELERATOR=cuda jaxci build //kernels/...
    """
    config = with_python_version(common.current_config())
    refuse_unsupported(config.environment)
    config.require_workspace()
    flags = project_flags(config, choose_accelerator(config))
    arguments = ["build", *flags, *passed, "--", *(targets or ["//..."])]
    if dry_run:
        click.echo(format_command(config, common.program_name(), arguments))
        return
    bazel = prepare_bazel(config)
    os.chdir(config.cwd)
    replace_process(bazel.command(*arguments), bazel.environment)
