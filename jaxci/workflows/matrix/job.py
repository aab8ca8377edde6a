"""`jaxci matrix`: list the cells, check them, run the job in each, and report on all."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from jaxci.config.load import Config
from jaxci.config.matrix import Cell, cells_of
from jaxci.errors import JaxciError, UsageError
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.listener import Listener, current_listener, listening, notify
from jaxci.host.machine import measure
from jaxci.job.contract import job
from jaxci.results.directory import CELLS, fresh_results
from jaxci.results.envelope import Result, Variant
from jaxci.results.exit_codes import Exit, for_error
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.text import plural
from jaxci.workflows.job_command import JobCommand, job_command
from jaxci.workflows.matrix import report
from jaxci.workflows.matrix.cell import (
    check_cells,
    conclude,
    not_run,
    prepare,
    resolve_xla,
    variant_of,
)
from jaxci.workflows.matrix.record import CellResult, Matrix
from jaxci.workflows.matrix.table import matrix_of
from jaxci.workflows.processes import StepProcesses, step_command, step_environment

_MAX_CELLS_ON_SLURM = 8  # Each polls the controller.


class MatrixRequest(NamedTuple):
    """The options of `jaxci matrix`, which has their descriptions."""

    job: Sequence[str] = ()
    axes: Sequence[tuple[str, Sequence[str]]] = ()  # Without any, those of jaxci.toml.
    exclude: Sequence[Mapping[str, str]] = ()
    results_dir: Path | None = None


@job
def run_matrix(config: Config, request: MatrixRequest) -> Result[Matrix]:
    command, cells = job_command(request.job, "matrix"), list_cells(config, request)
    check_cells(config, command, cells)
    variants = _with_commits_of_xla(config, cells)
    directory = (request.results_dir or config.root / DEFAULT_RESULTS / "matrix").absolute()
    with fresh_results(directory) as results, StepProcesses() as processes:
        if not request.results_dir:
            results.write(".gitignore", "*\n")
        runner = _CellRunner(config, processes, results.subdirectory(CELLS))
        matrix = matrix_of(command.text(), runner.run_all(command, cells, variants), directory)
        report.write_reports(matrix, results)
    return report.result_of(matrix, directory)


def list_cells(config: Config, request: MatrixRequest) -> list[Cell]:
    table: dict[str, Any] = {name: list(values) for name, values in request.axes}
    if len(table) < len(request.axes) or "exclude" in table:
        raise UsageError("An axis is named twice, or `exclude`.", "Write --axis NAME=V1,V2 once.")
    if not (table := table or dict(config.project.matrix)):
        raise UsageError("The matrix has no axis.", "Give --axis, or add [matrix] to jaxci.toml.")
    table["exclude"] = [*table.get("exclude", ()), *map(dict, request.exclude)]
    try:
        return cells_of(table)
    except ValueError as error:
        raise UsageError(f"The matrix is not valid: {error}.", "Correct it.") from None


def _with_commits_of_xla(config: Config, cells: Sequence[Cell]) -> list[Variant]:
    """The cells' variants. Each XLA branch is resolved once, so all cells get one commit."""
    variants = [variant_of(cell) for cell in cells]
    names = {variant.xla for variant in variants}
    commits = {name: resolve_xla(config, Variant(xla=name)).xla for name in names}
    return [variant._replace(xla=commits[variant.xla]) for variant in variants]


class _CellRunner:
    def __init__(self, config: Config, processes: StepProcesses, directory: Path) -> None:
        self._config, self._processes, self._directory = config, processes, directory
        self._listener = current_listener()
        self._stopped = Event()

    def run_all(
        self, command: JobCommand, cells: Sequence[Cell], variants: Sequence[Variant]
    ) -> list[CellResult]:
        command, at_once = self._sharing_the_host(command, len(cells))
        notify(f"running {plural(len(cells), 'cell')}, {at_once} at a time")
        self._directory.mkdir(exist_ok=True)
        with ThreadPoolExecutor(at_once) as threads:
            pairs = zip(cells, variants, strict=True)
            futures = [threads.submit(self._run, command, *pair) for pair in pairs]
            try:
                with deferred_interrupts() as interrupts:
                    while not all(future.done() for future in futures):
                        if interrupts:
                            self._stopped.set()
                            self._processes.terminate()
                        time.sleep(0.1)
            except KeyboardInterrupt:  # Each cell that it cut short says so in its result.
                pass
        return [future.result() for future in futures]

    def _sharing_the_host(self, command: JobCommand, cells: int) -> tuple[JobCommand, int]:
        """The command, and how many cells run at once. Leases then share out the devices.

        Bazel's server takes one command at a time, and a benchmark needs a quiet machine.
        """
        if command.name != "suite":
            return command, 1
        if command.option("--slurm"):  # The cells use the nodes' cores, and only wait here.
            return command, min(cells, _MAX_CELLS_ON_SLURM)
        settings = self._config.settings
        room = settings.local_test_jobs or measure().room_for_tests(settings.host_memory_per_test)
        at_once = min(cells, room)
        # Put first, so that a -j of the job's own overrides it.
        arguments = (command.name, f"--jobs={room // at_once}", *command.arguments[1:])
        return command._replace(arguments=arguments), at_once

    def _run(self, command: JobCommand, cell: Cell, variant: Variant) -> CellResult:
        started = time.monotonic()
        with listening(self._listener):
            try:
                result = self._run_job(command, cell, variant)
            except JaxciError as error:
                result = not_run(cell, for_error(error), str(error))
            notify(f"{cell.label}: {'failed' if result.status else 'passed'}; {result.summary}")
        result.seconds = round(time.monotonic() - started, 1)
        return result

    def _run_job(self, command: JobCommand, cell: Cell, variant: Variant) -> CellResult:
        if not self._stopped.is_set():
            command, variant = prepare(self._config, command, cell, variant)
        if self._stopped.is_set():
            return not_run(cell, Exit.INTERRUPTED, "The matrix was interrupted.")
        directory, log = self._directory / cell.slug, self._directory / f"{cell.slug}.log"
        command = command.with_results(directory)
        words, cwd = step_command(command.arguments), self._config.started_in
        environment = step_environment({**self._config.environment, **command.environment})
        with listening(Listener()):  # The cells' output would be mixed up; each has its log.
            status = self._processes.run(words, environment, cwd, log, float("inf"))
        if status and self._stopped.is_set():
            status = Exit.INTERRUPTED
        result = conclude(cell, command, variant, status, directory, log)
        result.directory, result.log = f"{CELLS}/{cell.slug}", f"{CELLS}/{log.name}"
        return result
