from contextlib import suppress
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import current_config, json_option, print_json
from jaxci.report import wording
from jaxci.report.triage import listing
from jaxci.workflows.triage import triage_results


@click.command()
@common.results_dir_option()
@click.option(
    "--baseline",
    type=common.DIRECTORY,
    help="Mark the causes that this run lacks as NEW.  [default: this machine's last run]",
)
@click.option(
    "--rules",
    type=common.FILE,
    help="A TOML file of [[rules]] that label groups. They go before those in jaxci.toml.",
)
@json_option
def command(
    results_dir: Path | None, baseline: Path | None, rules: Path | None, as_json: bool
) -> None:
    """Group a run's failures by cause, the largest group first.

    Example: jaxci triage --logdir test-artifacts
    """
    config = current_config()
    directory = common.run_directory(config, results_dir)
    baseline = baseline and common.run_directory(config, baseline)
    run, groups = triage_results(config, directory, baseline, rules)
    with suppress(BrokenPipeError):
        if as_json:
            print_json({"headline": wording.headline(run), "format": 1, "groups": groups})
        else:
            click.echo(listing(run, groups, directory))
