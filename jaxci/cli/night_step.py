"""The command line as a step of a night."""

from pathlib import Path

import click

from jaxci.host.listener import listening
from jaxci.report.progress import TerminalListener
from jaxci.workflows.nightly import step_options


class _StepListener(TerminalListener):
    def __init__(self, step: Path) -> None:
        super().__init__()
        self._step = step

    def started(self, directory: Path) -> None:
        step_options.note_results(self._step, directory)


def run_as_step(context: click.Context, step: Path) -> None:
    context.default_map = step_options.defaults_for(step)
    context.with_resource(listening(_StepListener(step)))
