"""What the commands that run tests share."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from jaxci.report import terminal
from jaxci.report.files import results_json
from jaxci.results.run import Run

results_dir_option = click.option(
    "--results-dir",
    "--logdir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where results go.  [default: test-artifacts in the repository]",
)


def print_run(run: Run, directory: Path, as_json: bool) -> None:
    if directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    with suppress(BrokenPipeError):  # `| head` must not change the exit code.
        if as_json:
            sys.stdout.buffer.writelines(results_json(run))
        else:
            click.echo(terminal.summary(run, directory))
