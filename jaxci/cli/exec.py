import click

from jaxci.cli.common import Parsed, current_config
from jaxci.config import values
from jaxci.model import Need
from jaxci.workflows.leased_command import run_leased


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--devices",
    type=Parsed("N|all", values.count_or("all")),
    default="1",
    help="How many devices.  [default: 1]",
)
@click.option(
    "--memory",
    type=Parsed("SIZE", values.size),
    help="How much of each.  [default: JAXCI_GPU_MEMORY_PER_TEST]",
)
@click.option("--exclusive", is_flag=True, help="Share the devices with no other lease.")
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    devices: int | None, memory: int | None, exclusive: bool, words: tuple[str, ...]
) -> None:
    """Run any command under a device lease, and return its status.

    Example: jaxci exec --devices 2 --memory 8GiB -- python train.py
    """
    run_leased(current_config(), Need(devices, memory, exclusive), words)
