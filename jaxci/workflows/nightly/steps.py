"""Runs a night's steps in order, and compares the tests of each with the last night's."""

import logging
import os
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.project import NightlyStep
from jaxci.host.listener import current_listener, notify
from jaxci.report import wording
from jaxci.results.changes import changed_context, changed_tests
from jaxci.results.directory import ResultsDirectory
from jaxci.results.envelope import Kind, result_of_run
from jaxci.results.events import run_in
from jaxci.results.exit_codes import Exit
from jaxci.results.locations import (
    NIGHT_STEP,
)
from jaxci.results.night import Night, StepResult
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict
from jaxci.suite.lists import lists_of_finished_run
from jaxci.suite.request import SuiteRequest
from jaxci.toolchain import shipped
from jaxci.workflows.nightly import changes, state, step_options
from jaxci.workflows.nightly.processes import StepProcesses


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
        earlier: state.Earlier | None,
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

    def run_all(self) -> None:
        with self._build_in_use:
            for step in self._config.project.nightly.steps:
                current_listener().section(f"nightly: {step.name}")
                notify(f"step {step.name}")
                self._night.steps.append(self._step(step))
                current_listener().section(None)

    def _step(self, step: NightlyStep) -> StepResult:
        if lacking := [name for name in step.needs if name not in self._usable]:
            return StepResult(step.name, None, summary=f"it needs {lacking[0]}")
        started = time.monotonic()
        result = self._build(step) if step.builds else self._test(step)
        result.seconds = round(time.monotonic() - started, 1)
        if result.status == 0 or (step.builds and self._night.build):
            self._usable.add(step.name)
        return result

    def _build(self, step: NightlyStep) -> StepResult:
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
            step.name, status or 4, summary="" if status else "it left no file in {build}"
        )

    def _test(self, step: NightlyStep) -> StepResult:
        """Runs a step that does not build."""
        golden = state.golden_list(self._directory, step.name)
        had_list = golden.exists()
        if not self._is_build_in_use:
            self._build_in_use.enter_context(state.build_on_loan(self._directory))
            self._is_build_in_use = True
        outcome = StepResult(step.name, self._run(step, self._directory / state.BUILD))
        if not (run := run_in(self._directory / step.name)):
            return outcome
        result = result_of_run(run, self._directory / step.name)
        uses_nights_list = bool(run.suite and run.suite.golden == os.path.abspath(golden))
        outcome.summary = "; ".join([wording.tally(run), *wording.scores(run)])
        self._night.devices = list(dict.fromkeys([*self._night.devices, wording.place(run)]))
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

    def _compare(self, step: NightlyStep, run: Run) -> None:
        if self._earlier:
            before = run_in(self._earlier.directory / step.name)
            self._night.changes += changed_tests(step.name, before, run)
            if before:
                self._night.changes += changed_context(step.name, before, run)

    def _after_suite(self, step: NightlyStep, result: StepResult) -> None:
        results = self._directory / step.name
        logdir, triage = f"--logdir={results}", [*shipped.own_command(), "triage"]
        if self._earlier and run_in(self._earlier.directory / step.name):
            triage.append(f"--baseline={self._earlier.directory / step.name}")
        self._start(step, [*triage, logdir], None, results / "triage.txt")
        accept = [*shipped.own_command(), "accept", logdir]
        if (
            self._request.accept
            and result.status == Exit.TESTS_FAILED
            and self._start(step, accept, None) == 0
        ):
            self._night.notes.append(f"The regressions of {step.name} were accepted.")

    def _run(self, step: NightlyStep, build: Path) -> int:
        """Runs the step's own command, and leaves its results in the night's directory."""
        results = self._directory / step.name
        results.mkdir(exist_ok=True)
        command = [
            word.replace("{build}", str(build)).replace("{results}", str(results))
            for word in step.jaxci or step.run
        ]
        if step.jaxci:
            verbose = ["--verbose"] if logging.getLogger("jaxci").level == logging.DEBUG else []
            command = [*shipped.own_command(), *verbose, f"{NIGHT_STEP}={results}", *command]
        status = self._start(step, command, build)
        if (used := step_options.take_results(results)) and used.resolve() != results.resolve():
            _copy_results(used, results)
        return status

    def _start(
        self, step: NightlyStep, command: list[str], build: Path | None, log: Path | None = None
    ) -> int:
        config = self._config
        # Only the night as a whole writes to GitHub's summary and outputs.
        environment = {
            k: v
            for k, v in config.environment.items()
            if k not in ("GITHUB_ACTIONS", "GITHUB_TOKEN")
        }
        environment["JAXCI_BENCH_HISTORY"] = str(self._directory / state.HISTORY)
        environment["JAXCI_JAX_GIT_DIR"] = str(config.root)
        if build and (step.builds or step.needs) and build.exists():
            environment["JAXCI_OUTPUT_DIR"] = str(build)
        log = log or self._directory / f"{step.name}.log"
        return self._processes.run(command, environment, config.root, log, step.timeout)


def _copy_results(source: Path, target: Path) -> None:
    """A step that names a results directory keeps it, and the night takes a copy."""
    for path in ResultsDirectory(source).files():
        if path.is_file() and path.resolve().is_relative_to(source.resolve()):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
