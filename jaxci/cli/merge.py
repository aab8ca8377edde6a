from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.reporting import run_and_print
from jaxci.suite.merge import MergeRequest, merge_shards


@click.command()
@click.argument(
    "shards",
    nargs=-1,
    required=True,
    type=common.DIRECTORY,
    metavar="DIRECTORY...",
)
@common.file_option("--expected", "Where the shards' golden list is on this machine.")
@click.option("--update-golden", is_flag=True, help="Add new passes to it.")
@common.file_option("--passing", "Write the ids of the tests that passed here.")
@common.file_option("--failing", "Write the ids of the tests that failed here.")
@common.file_option("--write-durations", "Write a file for `jaxci suite --durations`.")
@common.results_dir_option()
@common.json_option
def command(as_json: bool, **options: Any) -> int:
    """Join the results of `jaxci suite --shard K/N` into one run.

    Example: jaxci merge shards/* --write-durations durations.json
    """
    return run_and_print(merge_shards, MergeRequest(**options), as_json)
