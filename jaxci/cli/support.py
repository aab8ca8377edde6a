from pathlib import Path

import click

from jaxci.cli import common
from jaxci.report.support import listing
from jaxci.workflows.support import support_in


@click.command()
@common.results_dir_option()
@click.option(
    "--baseline",
    type=common.DIRECTORY,
    help="The results of a run to compare with.  [default: for a night, the one before]",
)
@common.flag_option("--markdown", "Print the tables as Markdown, as for a README.")
@common.json_option
def command(results_dir: Path | None, baseline: Path | None, markdown: bool, as_json: bool) -> None:
    """Show which operations a backend can run, from `jaxci suite --record-ops`.

    Example: jaxci support --logdir test-artifacts --markdown
    """
    config = common.current_config()
    support = support_in(config, results_dir or config.root / common.RESULTS, baseline)
    common.print_either(support, listing(support, markdown), as_json)
