import click

from jaxci.cli.common import current_config
from jaxci.host.console import say
from jaxci.toolchain.refresh import refresh_locks


@click.command()
def command() -> None:
    """Refresh the lock files of the tools that jaxci.toml declares.

    Example: jaxci lock && git diff --stat
    """
    changed = refresh_locks(current_config())
    for path in changed:
        click.echo(path)
    if not changed:
        say("every lock file is up to date")
