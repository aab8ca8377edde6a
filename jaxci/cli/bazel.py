import os

import click

from jaxci.cli.common import current_config
from jaxci.config.settings import refuse_unsupported
from jaxci.host.process import replace_process
from jaxci.jobs.workspace import prepare_bazel


class _Unparsed(click.Command):
    """Leaves every argument, `--` and `--help` too, for Bazel."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["arguments"] = tuple(args)
        return []


@click.command(cls=_Unparsed)
def command(arguments: tuple[str, ...]) -> None:
    """Run plain Bazel, installing it if need be."""
    config = current_config()
    refuse_unsupported(config.environment)
    bazel = prepare_bazel(config)
    os.chdir(config.cwd)
    # Bazel takes --version only as its sole argument.
    alone = arguments == ("--version",)
    line = [bazel.program, *arguments] if alone else bazel.command(*arguments)
    replace_process(line, bazel.environment)
