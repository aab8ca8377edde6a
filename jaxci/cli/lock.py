import click

from jaxci.cli import common
from jaxci.host.listener import notify
from jaxci.toolchain.refresh import refresh_locks


@click.command()
@common.json_option
def command(as_json: bool) -> None:
    """Refresh the lock files of the tools that jaxci.toml declares.

    Example: jaxci lock && git diff --stat
    """
    changed = refresh_locks(common.current_config())
    common.print_each("files", changed, as_json)
    if not changed:
        notify("every lock file is up to date")
