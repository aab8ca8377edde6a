import os
from typing import NoReturn

import click

from jaxci.cli.common import current_config
from jaxci.host.process import replace_process
from jaxci.workspace.plain_bazel import BazelInvocation, plain_bazel


class _Unparsed(click.Command):
    """Leaves every argument, `--` too, for Bazel. Only a lone `--help` is jaxci's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if len(args) == 1 and args[0] in ctx.help_option_names:
            return super().parse_args(ctx, args)
        ctx.params["arguments"] = tuple(args)
        return []


def exec_bazel(invocation: BazelInvocation) -> NoReturn:
    """Replaces this process, so that Bazel has the terminal and gives the exit code."""
    os.chdir(invocation.cwd)
    replace_process(invocation.command, invocation.environment)


@click.command(cls=_Unparsed, options_metavar="[BAZEL_ARG]...")
def command(arguments: tuple[str, ...]) -> None:
    """Run plain Bazel, installing it if need be. Its own help is `jaxci bazel help`.

    Example: jaxci bazel query //...
    """
    exec_bazel(plain_bazel(current_config(), arguments))
