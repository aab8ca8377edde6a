from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import current_config
from jaxci.host.listener import notify
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run
from jaxci.suite.accept import accept
from jaxci.text import plural


@click.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@common.results_dir_option()
@click.option("--expected", type=common.FILE, help="The golden list.  [default: the run's]")
@common.json_option
def command(
    patterns: tuple[str, ...], results_dir: Path | None, expected: Path | None, as_json: bool
) -> None:
    """Take a suite run's regressions, or those that match a PATTERN, off the golden list.

    Example: jaxci accept 'linalg_test.py::*Svd*'
    """
    config = current_config()
    run = read_run(common.run_directory(config, results_dir) / EVENTS)
    removed = accept(run, patterns, expected, config)
    common.print_each("removed", removed, as_json)
    notify(f"removed {plural(len(removed), 'test')} from the golden list")
