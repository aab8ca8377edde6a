import os
import sys

import click

from jaxci.config.settings import load_settings
from jaxci.standalone.linux import original_environment
from jaxci.workflows.halt import run_step


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--status",
    type=click.IntRange(0, 255),
    default=0,
    help="Without COMMAND: an earlier step's exit status.",
)
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(status: int, words: tuple[str, ...]) -> int:
    """Wait for `jaxci connect` if that was asked for: before COMMAND, or after it fails.

    It ends with the status of COMMAND.

    Example: JAXCI_HALT=on-error jaxci halt -- ci/run_bazel_test_gpu.sh
    """
    environment = original_environment()
    program = os.path.abspath(sys.argv[0]) if os.path.isfile(sys.argv[0]) else "jaxci"
    return run_step(load_settings(environment), environment, words, status, program)
