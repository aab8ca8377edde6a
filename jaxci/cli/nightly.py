import click

from jaxci.cli import common
from jaxci.github import actions
from jaxci.host.listener import notify
from jaxci.report.night import summary
from jaxci.workflows.nightly.job import run_night
from jaxci.workflows.nightly.steps import NightlyRequest


@click.command()
@click.option(
    "--from-github", is_flag=True, help="Take the last night from this workflow's artifacts."
)
@click.option(
    "--first-night", is_flag=True, help="Start again, without the state of earlier nights."
)
@click.option(
    "--reuse-build",
    is_flag=True,
    help="Use the last good build instead of building, if there is one.",
)
@click.option("--accept", is_flag=True, help="Take tonight's regressions off the golden lists.")
@common.json_option
def command(as_json: bool, **options: bool) -> int:
    """Run the nightly steps of jaxci.toml, and say what has changed since the last night.

    Example: JAXCI_NIGHTLY_STATE=/srv/nights jaxci nightly
    """
    result = common.run_job(run_night, NightlyRequest(**options))
    night, directory = result.details, result.directory
    common.print_either(night, summary(night, markdown=False).rstrip(), as_json)
    for step in [step for step in night.steps if step.status != 0]:
        actions.annotate(f"{step.name} {step.word}", step.summary)
    actions.add_summary(summary(night, markdown=True))
    actions.set_outputs({"verdict": "passed" if night.passed else "failed", "results": directory})
    notify(f"results are in {directory}")
    return result.exit_code
