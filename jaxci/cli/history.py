import click

from jaxci.cli import common
from jaxci.report.outcome_history import listing
from jaxci.workflows.history import histories_of_tests


@click.command()
@click.argument("test", required=False)
@click.option("--step", help="Only this step of the nights.")
@common.json_option
def command(test: str | None, step: str | None, as_json: bool) -> None:
    """Show the outcomes, flake rates and durations of tests over the nights.

    TEST is a file, class or test. Without it, the tests that fail or are flaky are listed.

    Example: jaxci history linalg_test.py
    """
    found = histories_of_tests(common.current_config(), test, step)
    common.print_either(found, listing(found.tests, found.nights, bool(test)), as_json)
