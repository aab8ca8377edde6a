import os
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.github import actions


@click.group()
def command() -> None:
    """The trusted steps of the /run-benchmark workflow.

    Example: jaxci github request
    """


@command.command()
def request() -> None:
    """Decide whether the comment of this event runs benchmarks, and set the step's outputs.

    Example: GITHUB_TOKEN=... jaxci github request
    """
    from jaxci.workflows.pull_request import decide

    decision = decide(os.environ)
    actions.set_outputs(decision._asdict() | {"run": str(decision.run).lower()})
    common.print_json(decision._asdict())


@command.command()
@click.option("--base", default="", help="The base commit that `request` chose.")
@click.option("--head", default="", help="The head commit that `request` chose.")
@click.option("--refusal", default="", help="Why `request` ran nothing.")
@click.option("--job-result", default="success", help="The result of the benchmark job.")
@click.option(
    "--results-dir",
    "--logdir",
    type=click.Path(path_type=Path),
    default="results",
    help="The results of `jaxci bench ab`.",
)
@click.option(
    "--compile-results", type=common.DIRECTORY, help="Also post these results of `jaxci compile`."
)
@click.option("--compile-job-result", default="success", help="The result of the compile job.")
@common.dry_run_option
def comment(
    base: str,
    head: str,
    refusal: str,
    job_result: str,
    results_dir: Path,
    compile_results: Path | None,
    compile_job_result: str,
    dry_run: bool,
) -> None:
    """Post the results of `jaxci bench ab`, or update the comment that has the last ones.

    Example: jaxci github comment --base 1a2b --head 3c4d --results-dir results --dry-run
    """
    from jaxci.workflows.pull_request import Decision, comment_text, compilation_text, post

    server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
    repository, run = (os.environ.get(f"GITHUB_{name}") for name in ("REPOSITORY", "RUN_ID"))
    url = f"{server}/{repository}/actions/runs/{run}"
    decision = Decision(base=base, head=head, refusal=refusal)
    text = comment_text(decision, results_dir, job_result == "success", url)
    if compile_results and not refusal:
        text += compilation_text(compile_results, compile_job_result == "success", text)
    if dry_run:
        click.echo(text)
    else:
        post(os.environ, text)
