import json
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.github import actions
from jaxci.host.listener import notify
from jaxci.workflows.matrix.job import MatrixRequest, list_cells, run_matrix
from jaxci.workflows.matrix.report import failures_in_words, summary


def _axis(text: str) -> tuple[str, list[str]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise ValueError("NAME=V1,V2")
    return name.strip(), values.split(",")


def _exclusion(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("NAME=VALUE, or several of those with commas")
    return {name.strip(): value for name, _, value in pairs}


@click.command(cls=common.WithPassedFlags, options_metavar="[OPTIONS] -- JAXCI_ARG...")
@click.option(
    "--axis",
    "axes",
    multiple=True,
    type=Parsed("NAME=V1,V2", _axis),
    help="jax, python, xla or a variable.  [default: the axes of jaxci.toml]",
)
@click.option(
    "--exclude",
    multiple=True,
    type=Parsed("NAME=V,NAME=V", _exclusion),
    help="Leave out the cells that have all these values.",
)
@common.flag_option("--github", "Print the cells as GitHub's strategy.matrix; run nothing.")
@common.results_dir_option("test-artifacts/matrix")
@common.json_option
def command(
    axes: tuple[tuple[str, list[str]], ...],
    exclude: tuple[dict[str, str], ...],
    github: bool,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
) -> int:
    """Run one job on each combination of jax, Python, XLA and variables.

    Example: jaxci matrix --axis jax=oldest,latest --axis JAXCI_ENABLE_X64=0,1 -- suite tests/
    """
    request = MatrixRequest(passed, axes, exclude, results_dir)
    if github:
        cells = list_cells(common.current_config(), request)
        click.echo(json.dumps({"include": [{**cell.shown, "cell": cell.slug} for cell in cells]}))
        return 0
    common.check_job_arguments(passed)
    result = common.run_job(run_matrix, request)
    matrix = result.details
    common.print_either(matrix, summary(matrix, markdown=False).rstrip(), as_json)
    annotated = matrix.explanations[: actions.MAX_ANNOTATIONS]
    for words, explanation in zip(failures_in_words(matrix), annotated, strict=False):
        actions.annotate(words, "\n".join(explanation.tests[:10]))
    actions.add_summary(summary(matrix, markdown=True))
    actions.set_outputs({"verdict": matrix.verdict, "results": result.directory})
    notify(f"results are in {result.directory}")
    return result.exit_code
