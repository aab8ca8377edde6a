import os

import click

from jaxci.bazel.events import BuildEvent, Metrics
from jaxci.cli import common
from jaxci.config.load import Config
from jaxci.devices.discovery import choose_accelerator
from jaxci.host.listener import notify
from jaxci.host.process import replace_process
from jaxci.model import Accelerator
from jaxci.results.directory import fresh_results
from jaxci.workspace.building import building, failure, planned_flags, prepare_build
from jaxci.workspace.flags import (
    format_command,
    project_flags,
    with_backend,
    with_python_version,
)
from jaxci.workspace.runner import BAZEL_LOG


@click.command(cls=common.WithPassedFlags)
@click.argument("targets", nargs=-1, metavar="[TARGET]... [-- BAZEL_FLAG...]")
@common.dry_run_option
def command(targets: tuple[str, ...], dry_run: bool, passed: tuple[str, ...]) -> None:
    """Build targets (default: bazel.targets) for the accelerator. It needs no working device.

    Example: JAXCI_ACCELERATOR=cuda jaxci build //kernels/...
    """
    config = with_python_version(common.current_config())
    config.require_workspace()
    accelerator = choose_accelerator(config)
    flags = [*project_flags(config, accelerator), *passed]
    patterns = with_backend(targets or config.project.bazel.targets, accelerator)
    if dry_run:
        arguments = ["build", *planned_flags(config, accelerator, flags), "--", *patterns]
        click.echo(format_command(config, common.program_name(), arguments))
    elif config.settings.remote_execution:
        _build_watched(config, accelerator, flags, patterns)
    else:
        bazel, _, flags, _ = prepare_build(config, accelerator, flags)
        os.chdir(config.cwd)
        replace_process(bazel.command("build", *flags, "--", *patterns), bazel.environment)


def _build_watched(
    config: Config, accelerator: Accelerator | None, flags: list[str], patterns: list[str]
) -> None:
    """jaxci stays, since Bazel would wait for a worker for ever."""
    events: list[BuildEvent] = []
    with (
        fresh_results(config.root / common.RESULTS / "build") as results,
        building(config, accelerator, flags, results.claim(BAZEL_LOG)) as builder,
    ):
        if error := failure(builder.attempt("build", [], patterns, events.append)):
            raise error
    for done in [event for event in events if isinstance(event, Metrics)]:
        notify(f"actions: {done.local} local, {done.remote} remote, {done.cached} cached")
