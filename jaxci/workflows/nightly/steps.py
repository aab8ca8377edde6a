"""Runs a night's steps in order, and compares the tests of each with the last night's."""

import os
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.project import NightlyStep
from jaxci.errors import JaxciError
from jaxci.host import git
from jaxci.host.files import write_atomically
from jaxci.host.listener import current_listener, notify
from jaxci.job.last_passed import WHOLE_STEP, LastPassed, Versions, passing_files
from jaxci.report import wording
from jaxci.results.changes import changed_by_upgrade, changed_context, changed_tests
from jaxci.results.directory import ResultsDirectory
from jaxci.results.envelope import Kind, result_of_run
from jaxci.results.events import run_in
from jaxci.results.exit_codes import Exit, for_error, for_verdict
from jaxci.results.locations import NIGHT_STEP
from jaxci.results.night import Night, StepResult
from jaxci.results.run import Run
from jaxci.results.support import changed_support, read_support
from jaxci.results.verdict import Verdict
from jaxci.suite.lists import lists_of_finished_run
from jaxci.suite.request import SuiteRequest
from jaxci.text import plural
from jaxci.toolchain import shipped
from jaxci.workflows.job_command import JobCommand
from jaxci.workflows.matrix import report as matrix_report
from jaxci.workflows.matrix.cell import conclude, not_run
from jaxci.workflows.matrix.record import CellResult
from jaxci.workflows.matrix.table import matrix_of
from jaxci.workflows.nightly import changes, state, step_options
from jaxci.workflows.nightly.command import command_of
from jaxci.workflows.nightly.outcomes import record_outcomes
from jaxci.workflows.nightly.planned import PlannedStep, steps_of
from jaxci.workflows.processes import StepProcesses, step_command, step_environment


class NightlyRequest(NamedTuple):
    from_github: bool = False
    first_night: bool = False
    reuse_build: bool = False
    accept: bool = False


class StepRunner:
    def __init__(
        self,
        config: Config,
        request: NightlyRequest,
        night: Night,
        earlier: state.StoredNight | None,
        directory: Path,
        processes: StepProcesses,
    ) -> None:
        self._config = config
        self._request = request
        self._night = night
        self._earlier = earlier
        self._directory = directory
        self._processes = processes
        self._build_in_use = ExitStack()
        self._is_build_in_use = False
        self._usable: set[str] = set()  # The steps that others may need.
        self._cells: list[CellResult] = []  # Those of the current step's matrix.

    def run_all(self) -> None:
        with self._build_in_use:
            for definition in self._config.project.nightly.steps:
                if lacking := [name for name in definition.needs if name not in self._usable]:
                    result = StepResult(definition.name, None, summary=f"it needs {lacking[0]}")
                    self._night.steps.append(result)
                    continue
                self._cells.clear()
                results = [self._step(step) for step in steps_of(self._config, definition)]
                if self._cells:
                    results.insert(0, self._report_on_cells(definition))
                self._night.steps += results
                if results[0].status == 0 or (definition.builds and self._night.build):
                    self._usable.add(definition.name)

    def _step(self, step: PlannedStep) -> StepResult:
        current_listener().section(f"nightly: {step.name}")
        notify(f"step {step.name}")
        started = time.monotonic()
        result = self._build(step) if step.definition.builds else self._test(step)
        result.seconds = round(time.monotonic() - started, 1)
        if step.cell:
            self._cells[-1].seconds = result.seconds
        self._remember_passes(step, result)
        current_listener().section(None)
        return result

    def _report_on_cells(self, definition: NightlyStep) -> StepResult:
        """Writes the one report of a step's matrix. Returns the result of the step as a whole."""
        results = ResultsDirectory(self._directory / definition.name)
        results.path.mkdir(exist_ok=True)
        matrix = matrix_of(JobCommand(definition.jaxci).text(), self._cells, results.path)
        matrix_report.write_reports(matrix, results)
        seconds = round(sum(cell.seconds for cell in self._cells), 1)
        words = [plural(len(self._cells), "cell"), *matrix_report.failures_in_words(matrix)[:5]]
        status = int(for_verdict(matrix.verdict))
        return StepResult(definition.name, status, seconds, "; ".join(words))

    def _remember_passes(self, step: PlannedStep, result: StepResult) -> None:
        """Notes what passed on tonight's commit, as the good end of a later bisection."""
        commit, is_dirty = git.describe(self._config.root, self._config.environment)
        has_old_build = step.uses_build and self._night.build not in ("", self._night.name)
        if not commit or is_dirty or has_old_build or result.status == Exit.USAGE:
            return
        run = run_in(self._directory / step.name)
        path = state.last_passed(self._directory, step.name)
        files = [*(passing_files(run) if run else ()), *([] if result.status else [WHOLE_STEP])]
        record = LastPassed.read(path)
        record.add(files, Versions.of(run) if run else Versions(commit))
        path.parent.mkdir(exist_ok=True)
        record.write(path)

    def _build(self, step: PlannedStep) -> StepResult:
        night = self._night
        kept, fresh = self._directory / state.BUILD, self._directory / "new-build"
        if self._request.reuse_build and night.build:
            return StepResult(step.name, 0, summary=f"took the build of {night.build}")
        fresh.mkdir()
        status = self._run(step, fresh)
        if status == 0 and any(fresh.iterdir()):
            self._build_in_use.close()
            self._is_build_in_use = False
            shutil.rmtree(kept, ignore_errors=True)
            state.copy_build(fresh, kept)
            shutil.rmtree(fresh, ignore_errors=True)
            night.build = night.name
            return StepResult(step.name, 0)
        shutil.rmtree(fresh)
        if night.build:
            night.notes.append(
                f"The later steps ran on the last good build, that of {night.build}."
            )
        return StepResult(
            step.name,
            status or int(Exit.NOTHING_RAN),
            summary="" if status else "it left no file in {build}",
        )

    def _test(self, step: PlannedStep) -> StepResult:
        """Runs a step that does not build."""
        golden = state.golden_list(self._directory, step.name)
        had_list = golden.exists()
        if not self._is_build_in_use:
            self._build_in_use.enter_context(state.working_copy_of_build(self._directory))
            self._is_build_in_use = True
        outcome = StepResult(step.name, self._run(step, self._directory / state.BUILD))
        if not (run := run_in(self._directory / step.name)):
            return outcome
        result = result_of_run(run, self._directory / step.name)
        uses_nights_list = bool(run.suite and run.suite.golden == os.path.abspath(golden))
        outcome.summary = "; ".join([wording.tally(run), *wording.scores(run)])
        self._night.devices = list(dict.fromkeys([*self._night.devices, wording.place(run)]))
        record_outcomes(self._night, self._directory, self._earlier, step.name, run)
        if had_list or not uses_nights_list:  # On a new list, every pass would count as a change.
            self._compare(step, run)
        if result.kind is Kind.SUITE:
            self._night.rates[-1].files |= changes.rates_by_file(run)
            self._after_suite(step, outcome)
        # A suite adds to its list only when it is green, but a first pass counts on any night.
        if uses_nights_list and result.verdict in (Verdict.FAILED, Verdict.MACHINE):
            request = SuiteRequest(expected=golden, update_golden=True)
            lists_of_finished_run(request, self._config, run).add_to_golden(run)
        if golden.exists() and not had_list:
            self._night.notes.append(f"{step.name} started its golden list.")
        return outcome

    def _compare(self, step: PlannedStep, run: Run) -> None:
        self._night.changes += changed_by_upgrade(step.name, run)
        if self._earlier:
            before = run_in(self._earlier.directory / step.name)
            self._night.changes += changed_tests(step.name, before, run)
            if before:
                self._night.changes += changed_context(step.name, before, run)
            nights = (self._earlier.directory, self._directory)
            earlier, now = (read_support(night / step.name) for night in nights)
            if earlier and now:
                self._night.changes += changed_support(step.name, earlier, now)

    def _after_suite(self, step: PlannedStep, result: StepResult) -> None:
        results = self._directory / step.name
        logdir, triage = f"--logdir={results}", [*shipped.own_command(), "triage"]
        if self._earlier and run_in(self._earlier.directory / step.name):
            triage.append(f"--baseline={self._earlier.directory / step.name}")
        self._start(step, [*triage, logdir], {}, results / "triage.txt")
        accept = [*shipped.own_command(), "accept", logdir]
        if (
            self._request.accept
            and result.status == Exit.TESTS_FAILED
            and self._start(step, accept, {}, self._directory / f"{step.name}.log") == 0
        ):
            self._night.notes.append(f"The regressions of {step.name} were accepted.")

    def _run(self, step: PlannedStep, build: Path) -> int:
        """Runs the step's own command, and leaves its results in the night's directory."""
        results, log = self._directory / step.name, self._directory / f"{step.name}.log"
        results.mkdir(exist_ok=True)
        variables = {
            "JAXCI_BENCH_HISTORY": str(self._directory / state.HISTORY),
            "JAXCI_JAX_GIT_DIR": str(self._config.root),
        }
        if step.uses_build and build.exists():
            variables["JAXCI_OUTPUT_DIR"] = str(build)
        config = self._config._replace(environment={**self._config.environment, **variables})
        try:
            command, variant = command_of(config, step, build, results)
        except JaxciError as error:  # Such as a jax that cannot be installed.
            notify(f"error: {error}")
            write_atomically(log, f"{error}\n")
            self._cells += [not_run(step.cell, for_error(error), str(error))] if step.cell else []
            return int(for_error(error))
        words = list(command.arguments)
        if step.definition.jaxci:
            words = step_command([f"{NIGHT_STEP}={results}", *words])
        status = self._start(step, words, variables | dict(command.environment), log)
        if (used := step_options.take_results(results)) and used.resolve() != results.resolve():
            _copy_results(used, results)
        if not step.cell:
            return status
        cell = conclude(step.cell, command, variant, status, results, log)
        cell.directory, cell.log = f"../{step.name}", f"../{log.name}"
        self._cells.append(cell)
        return cell.status

    def _start(
        self, step: PlannedStep, words: list[str], variables: dict[str, str], log: Path
    ) -> int:
        root = self._config.root
        environment = {**self._config.environment, "JAXCI_JAX_GIT_DIR": str(root), **variables}
        return self._processes.run(
            words, step_environment(environment), root, log, step.definition.timeout
        )


def _copy_results(source: Path, target: Path) -> None:
    """A step that names a results directory keeps it, and the night takes a copy."""
    for path in ResultsDirectory(source).files():
        if path.is_file() and path.resolve().is_relative_to(source.resolve()):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
