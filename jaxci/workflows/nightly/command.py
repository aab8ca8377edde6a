"""The command line and variables of one step of a night."""

from pathlib import Path

from jaxci.config.load import Config
from jaxci.results.envelope import Variant
from jaxci.workflows.job_command import JobCommand, job_command, on_variant
from jaxci.workflows.matrix import cell
from jaxci.workflows.nightly.planned import PlannedStep, steps_of


def check_matrices(config: Config) -> None:
    """Refuses a mistake in a step's matrix before the night's first build."""
    for definition in config.project.nightly.steps:
        if cells := [step.cell for step in steps_of(config, definition) if step.cell]:
            # Each cell has its own {results}, just as it has its own {cell}.
            job = job_command(definition.jaxci, "matrix")
            cell.check_cells(config, job.replacing("{results}", cell.CELL_PLACEHOLDER), cells)


def command_of(
    config: Config, step: PlannedStep, build: Path, results: Path
) -> tuple[JobCommand, Variant]:
    """Installs what the step needs. Returns its command, and the versions that it must run on."""
    command, variant = JobCommand(step.arguments), step.variant
    if step.cell:
        command = job_command(step.arguments, "matrix")  # Its results must be the cell's own.
        command, variant = cell.prepare(
            config, command, step.cell, cell.resolve_xla(config, variant)
        )
    elif step.is_job:
        command, variant = on_variant(config, command, variant)
    else:
        command = command.with_variables(variant.environment)
    return command.replacing("{build}", str(build)).replacing("{results}", str(results)), variant
