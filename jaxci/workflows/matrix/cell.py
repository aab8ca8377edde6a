"""One cell of a matrix: checking it, preparing its command, and judging what it left."""

from collections.abc import Sequence
from pathlib import Path

from jaxci.bench.history import history_directory
from jaxci.config.load import Config, load_config
from jaxci.config.matrix import OWN_AXES, PINNED, Cell
from jaxci.config.misspellings import misspellings
from jaxci.errors import UsageError
from jaxci.report import wording
from jaxci.results.directory import CELLS
from jaxci.results.envelope import Variant
from jaxci.results.exit_codes import Exit, for_verdict, worst_verdict
from jaxci.results.locations import default_results
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict
from jaxci.toolchain.jax_releases import is_nightly, oldest_allowed, with_nightly_index
from jaxci.workflows.job_command import JobCommand, mismatch, on_variant, require_effect
from jaxci.workflows.matrix.record import CellResult
from jaxci.workflows.processes import last_error
from jaxci.workflows.stored import stored_result
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.source import remote_of

CELL_PLACEHOLDER = "{cell}"


def variant_of(cell: Cell) -> Variant:
    named = cell.values
    return Variant(
        xla=None if named.get("xla") == PINNED else named.get("xla"),
        jax=named.get("jax"),
        python=named.get("python"),
        environment={name: value for name, value in named.items() if name not in OWN_AXES},
    )


def check_cells(config: Config, command: JobCommand, cells: Sequence[Cell]) -> None:
    """Refuses what is wrong with the axes or the job, before anything is installed or built."""
    for cell in cells:
        variant = variant_of(cell)
        require_effect(command, variant)
        if warnings := misspellings(variant.environment):
            raise UsageError(warnings[0], "Correct the axis.")
        _configuration(config, variant)
        if variant.jax == "oldest":
            oldest_allowed(config)
        if variant.jax and is_nightly(variant.jax):
            with_nightly_index(config)
        if "xla" in cell.values and config.settings.names_xla:
            raise UsageError("A JAXCI_ variable names an XLA, and so does an axis.", "Unset it.")
    golden = ["--expected"] if command.has_flag("--update-golden") else []
    for option in ("--passing", "--failing", *golden):
        path = command.option(option)
        if cells[1:] and (path or option in golden) and CELL_PLACEHOLDER not in (path or ""):
            raise UsageError(
                f"Every cell would write the list of {option}.",
                f"Put {CELL_PLACEHOLDER} in its name, as in {option}=list-{CELL_PLACEHOLDER}.txt.",
            )


def resolve_xla(config: Config, variant: Variant) -> Variant:
    """The variant with its XLA as a hash, in place of a branch or tag."""
    if not variant.xla:
        return variant
    return variant._replace(xla=remote_of(XlaDependency(config)).resolve(variant.xla))


def prepare(
    config: Config, command: JobCommand, cell: Cell, variant: Variant
) -> tuple[JobCommand, Variant]:
    """Installs what the cell needs. Returns its command, and the versions that it must run on."""
    command = command.replacing(CELL_PLACEHOLDER, cell.slug)
    own = _configuration(config, variant)
    if command.name == "bench":  # In one history, the cells would look like one noisy machine.
        history = history_directory(own) / CELLS / cell.slug
        command = command.with_variables({"JAXCI_BENCH_HISTORY": str(history)})
    return on_variant(own, command, variant)


def _configuration(config: Config, variant: Variant) -> Config:
    environment = {**config.environment, **variant.environment}
    own = load_config(environment, config.started_in)._replace(program=config.program)
    own.require_known_accelerator()
    return own


def not_run(cell: Cell, status: int, reason: str) -> CellResult:
    return CellResult(cell.slug, cell.label, cell.shown, status, "could not run", reason)


def conclude(
    cell: Cell, command: JobCommand, variant: Variant, status: int, directory: Path, log: Path
) -> CellResult:
    """Judges a cell. It passes only if its job did, and ran on the versions that the cell names."""
    result = stored_result(directory) if directory.is_dir() else None
    if not result:
        if status == Exit.SUCCESS and default_results(command.arguments):
            return not_run(cell, Exit.NOTHING_RAN, "Its job left no result.")
        if status == Exit.SUCCESS:  # A build, which has none.
            return CellResult(cell.slug, cell.label, cell.shown, status, "built")
        return not_run(cell, status, last_error(log) or f"Its job ended with {status}.")
    problems = [problem.text for problem in result.problems]
    statuses = [status, result.exit_code]
    if wrong := mismatch(variant, result.context):
        if result.verdict in (Verdict.PASSED, Verdict.FAILED):  # Else it may not have started.
            problems.insert(0, wrong)
            statuses.append(Exit.USAGE)
    elif status and not result.exit_code:
        problems.append(f"Its job ended with {status}, though its result is green.")
    run = result.details
    summary = result.verdict.replace("_", " ")
    if isinstance(run, Run):
        summary = f"{wording.tally(run)}, on {wording.place(run)}"
    software = {name: result.context[name] for name in OWN_AXES if name in result.context}
    worst = for_verdict(worst_verdict(statuses))
    return CellResult(
        cell.slug, cell.label, cell.shown, int(worst), summary, "\n".join(problems), software
    )
