from pathlib import Path

import click

from jaxci.cli.common import DIRECTORY, Parsed, current_config
from jaxci.config import values
from jaxci.model import Need
from jaxci.workflows.leased_command import run_leased


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--devices",
    type=Parsed("N|all", values.count_or("all")),
    default="1",
    help="How many devices, for each process.  [default: 1]",
)
@click.option(
    "--memory",
    type=Parsed("SIZE", values.size),
    help="The memory on each device.  [default: JAXCI_GPU_MEMORY_PER_TEST]",
)
@click.option("--exclusive", is_flag=True, help="Share the devices with no other lease.")
@click.option(
    "--processes",
    type=Parsed("N", values.count),
    help="Run N ranks that jax.distributed.initialize() joins; in a Slurm job, over its nodes.",
)
@click.option(
    "--timeout",
    type=Parsed("SECONDS", values.seconds),
    help="With --processes: after this long, dump every rank's stacks and exit with 124.",
)
@click.option("--logdir", type=DIRECTORY, help="Also write each rank's output to rank-N.log here.")
@click.option("--node-of", type=int, hidden=True)  # srun starts this on each of that many nodes.
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    devices: int | None,
    memory: int | None,
    exclusive: bool,
    processes: int | None,
    timeout: float | None,
    logdir: Path | None,
    node_of: int | None,
    words: tuple[str, ...],
) -> None:
    """Run any command under a device lease, and return its status.

    Example: jaxci exec --devices 2 --memory 8GiB -- python train.py
    """
    need = Need(devices, memory, exclusive, processes or 0)
    if not processes:
        if timeout or logdir:
            raise click.UsageError("--timeout and --logdir need --processes, which may be 1.")
        run_leased(current_config(), need, words)
    from jaxci.workflows.ranks import job, node  # Slow to import.

    if node_of:
        node.run_node(current_config(), need, node_of, words)
    job.run_ranks(current_config(), job.RanksRequest(need, words, timeout, logdir))
