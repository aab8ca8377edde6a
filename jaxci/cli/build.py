import os

import click

from jaxci.cli import common
from jaxci.config.settings import refuse_unsupported
from jaxci.devices.discovery import choose_accelerator
from jaxci.host.console import say
from jaxci.host.process import replace_process
from jaxci.jobs.workspace import (
    format_command,
    prepare_bazel,
    project_flags,
    with_backend,
    with_python_version,
)
from jaxci.jobs.xla.override import Override


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@common.dry_run_option
def command(targets: tuple[str, ...], dry_run: bool, passed: tuple[str, ...]) -> None:
    """Build targets (default: bazel.targets) for the accelerator. It needs no working device.

    Example: JAXCI_ACCELERATOR=cuda jaxci build //kernels/...
    """
    config = with_python_version(common.current_config())
    refuse_unsupported(config.environment)
    config.require_workspace()
    accelerator = choose_accelerator(config)
    flags = [*project_flags(config, accelerator), *passed]
    xla = Override(config, flags, "build", fetch=not dry_run)
    options = ["build", *flags, *xla.flags()]
    arguments = [
        *options,
        "--",
        *with_backend(targets or config.project.bazel.targets, accelerator),
    ]
    if dry_run:
        click.echo(format_command(config, common.program_name(), arguments))
        return
    bazel = prepare_bazel(config)
    bazel.environment.update(xla.environment())
    xla.confirm(bazel, options)
    for notice in xla.notices:
        say(notice)
    os.chdir(config.cwd)
    replace_process(bazel.command(*arguments), bazel.environment)
