import click

from jaxci.cli import common
from jaxci.host.listener import notify
from jaxci.toolchain.refresh import Upgrade, refresh_locks


@click.command()
@click.option("--upgrade", is_flag=True, help="Take the newest version of every package.")
@click.option(
    "--upgrade-package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="Take the newest version of this package. Repeatable.",
)
@common.json_option
def command(upgrade: bool, packages: tuple[str, ...], as_json: bool) -> None:
    """Bring the lock files in line with the tools that jaxci.toml declares.

    A locked version stays as long as it meets the requirements.

    Example: jaxci lock && git diff --stat
    """
    changed = refresh_locks(common.current_config(), Upgrade(upgrade, packages))
    common.print_each("files", changed, as_json)
    if not changed:
        notify("every lock file is up to date")
