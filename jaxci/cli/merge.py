from pathlib import Path
from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.reporting import print_run
from jaxci.host.cache import Cache
from jaxci.results.exit_codes import Exit, for_verdict
from jaxci.results.verdict import judge
from jaxci.suite.lists import Lists, planned_files, root_here
from jaxci.suite.merge import merge
from jaxci.suite.request import SuiteRequest
from jaxci.suite.sharding import write_durations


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
def command(
    shards: tuple[Path, ...], results_dir: Path | None, as_json: bool, **options: Any
) -> Exit:
    """Join the results of `jaxci suite --shard K/N` into one run.

    Example: jaxci merge shards/* --write-durations durations.json
    """
    config, durations = common.current_config(), options.pop("write_durations")
    lists = Lists(SuiteRequest(**options), Cache(config.settings.cache_dir))
    directory = results_dir or config.root / common.RESULTS
    run = merge(config, shards, directory, options["expected"])
    lists.place(root_here(run, config.root), planned_files(run))
    if options["update_golden"]:
        lists.check_software(run.context.software)
    lists.write(run)
    if durations:
        write_durations(durations, run)
    print_run(run, directory, as_json)
    return for_verdict(judge(run))
