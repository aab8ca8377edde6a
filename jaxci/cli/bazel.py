import os

import click

from jaxci.cli.common import current_config
from jaxci.config.load import Config
from jaxci.host.process import replace_process
from jaxci.toolchain.bazel import Bazel
from jaxci.workspace.flags import prepare_bazel

# The commands that use external repositories.
_RESOLVING = (
    *("build", "test", "run", "coverage", "query", "cquery", "aquery"),
    *("fetch", "sync", "vendor", "mod", "info"),
)


class _Unparsed(click.Command):
    """Leaves every argument, `--` too, for Bazel. Only a lone `--help` is jaxci's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if len(args) == 1 and args[0] in ctx.help_option_names:
            return super().parse_args(ctx, args)
        ctx.params["arguments"] = tuple(args)
        return []


def _with_named_xla(config: Config, arguments: tuple[str, ...], bazel: Bazel) -> tuple[str, ...]:
    from jaxci.workspace.xla_override import Override

    index = next((i for i, word in enumerate(arguments) if word in _RESOLVING), None)
    if index is None:
        return arguments
    xla = Override(config, arguments[index + 1 :], arguments[index])
    bazel.environment.update(xla.environment())
    return (*arguments[: index + 1], *xla.flags(), *arguments[index + 1 :])


@click.command(cls=_Unparsed, options_metavar="[BAZEL_ARG]...")
def command(arguments: tuple[str, ...]) -> None:
    """Run plain Bazel, installing it if need be. Its own help is `jaxci bazel help`.

    Example: jaxci bazel query //...
    """
    config = current_config()
    bazel = prepare_bazel(config)
    if config.settings.names_xla or config.settings.xla_apply_patches is not None:
        arguments = _with_named_xla(config, arguments, bazel)
    os.chdir(config.cwd)
    # Bazel takes --version only as its sole argument.
    alone = arguments == ("--version",)
    line = [bazel.program, *arguments] if alone else bazel.command(*arguments)
    replace_process(line, bazel.environment)
