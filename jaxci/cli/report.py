from pathlib import Path

import click

from jaxci.cli import common
from jaxci.errors import UsageError


@click.command()
@click.argument("directory", required=False, type=common.DIRECTORY)
@common.results_dir_option()
@click.option("--baseline", type=common.DIRECTORY, help="The results of a run to compare with.")
@click.option(
    "-o",
    "--output",
    type=common.FILE,
    help="The file to write.  [default: report.html in the directory]",
)
@common.json_option
def command(
    directory: Path | None,
    results_dir: Path | None,
    baseline: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Turn the results of a run, a benchmark, a build or a night into one HTML file.

    Example: jaxci report test-artifacts --baseline last-week
    """
    from jaxci.report.html.file import add_page, is_foreign, write_page
    from jaxci.results.directory import PAGE, ResultsDirectory
    from jaxci.workflows.pages import page_of
    from jaxci.workflows.stored import results_in

    if directory and results_dir:
        raise click.UsageError("Give either DIRECTORY or --results-dir, not both.")
    config = common.current_config()
    directory = results_in(directory or results_dir or config.root / common.RESULTS)
    page, path = page_of(config, directory, baseline), output or directory / PAGE
    if is_foreign(path):
        raise UsageError(f"{path} exists, and jaxci did not write it.", "Choose another --output.")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_page(page, output, directory)
    else:
        add_page(ResultsDirectory(directory), page)
    said = {"headline": page.headline, "format": 1, "report": path.absolute()}
    common.print_either(said, str(path), as_json)
