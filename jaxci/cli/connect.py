import os

import click

from jaxci.config.settings import load_settings
from jaxci.host.halting import visit


@click.command()
@click.argument("job", required=False)
def command(job: str | None) -> int:
    """Open a shell in a halted job. JOB is the number that it printed, if there are several.

    Example: jaxci connect
    """
    return abs(visit(load_settings(os.environ).halt_dir, job))
