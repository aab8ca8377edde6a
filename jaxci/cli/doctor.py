import click

from jaxci.cli.common import current_config, json_option, print_json
from jaxci.results.exit_codes import Exit
from jaxci.text import printable
from jaxci.workflows.doctor import Level, examine

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "red"}


@click.command()
@json_option
def command(as_json: bool) -> Exit:
    """Say what is wrong with this machine and how to fix it, and who holds which device.

    Example: jaxci doctor --json
    """
    findings = examine(current_config())
    if as_json:
        print_json(findings)
    else:
        for finding in findings:
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            text = printable(f"{finding.text}\n{finding.advice}".strip())
            click.echo(f"{level}{finding.topic:<10}" + text.replace("\n", "\n" + " " * 18))
    return Exit.MACHINE if any(f.level is Level.ERROR for f in findings) else Exit.SUCCESS
