import shlex
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.config import values
from jaxci.text import plural, shorten
from jaxci.workflows.reduce import ReduceRequest, reduce_test


@click.command()
@click.argument("test")
@common.results_dir_option()
@click.option(
    "--output", type=common.DIRECTORY, required=True, help="The directory for the reproducer."
)
@click.option(
    "--budget",
    type=Parsed("SECONDS", values.seconds),
    default=600,
    help="Stop after this time, and keep the smallest program so far.  [default: 600]",
)
@common.json_option
def command(
    test: str, results_dir: Path | None, output: Path, budget: float, as_json: bool
) -> None:
    """Shrink a suite's failed test to a small program that replays with jax alone.

    TEST is the test's id, or a part of it such as the function's name.

    Example: jaxci reduce testCholesky3 --logdir test-artifacts --output bug
    """
    config = common.current_config()
    logdir = common.run_directory(config, results_dir)
    found = reduce_test(config, ReduceRequest(test, logdir, output, budget))
    size = f"{plural(found.operations, 'operation')} of {found.operations_before}"
    lines = [
        f"{found.test} on {found.backend}: {size}, after {plural(found.tries, 'try', 'tries')}"
        + ("; the time ran out" if found.is_out_of_time else ""),
        f"Left: {', '.join(found.keys[:20])}",
        f"Cause: {found.cause}",
        f"Message: {shorten(found.message, 500)}",
        f"Replay: {shlex.join([found.python, str(output / 'run.py')])}",
    ]
    common.print_either(found, "\n".join(lines), as_json)
