"""A night from end to end: take over from the last, run every step, say what changed, hand on."""

import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.bench.comparison import Rules
from jaxci.config.load import Config
from jaxci.config.project import NightlyStep
from jaxci.errors import UsageError
from jaxci.github import actions
from jaxci.host import git
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.report import wording
from jaxci.report.html.file import write_page
from jaxci.report.night import summary
from jaxci.results.changes import changed_context, changed_tests
from jaxci.results.directory import PAGE, SUMMARY, ResultsDirectory
from jaxci.results.events import run_in
from jaxci.results.locations import default_results, named_results, option_value, own_arguments
from jaxci.results.night import FORMAT, NIGHT, Night, Rates, StepResult
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict, judge
from jaxci.suite.lists import lists_of_finished_run
from jaxci.suite.request import SuiteRequest, runs_configured_suite
from jaxci.toolchain import shipped
from jaxci.workflows.nightly import changes, state
from jaxci.workflows.nightly.steps import StepProcesses
from jaxci.workflows.pages import page_of_night

_MAX_RATES = 400


class NightlyRequest(NamedTuple):
    from_github: bool = False
    first_night: bool = False
    reuse_build: bool = False
    accept: bool = False


def run_night(config: Config, request: NightlyRequest) -> tuple[Night, Path]:
    if not config.project.nightly.steps:
        raise UsageError("jaxci.toml lists no nightly step.", "Add [[nightly.steps]] to it.")
    home = state.state_directory(config)
    home.mkdir(parents=True, exist_ok=True)
    with locked(home, "another nightly run"):
        earlier = None
        if not request.first_night:
            earlier = (
                state.import_from_github(config, home)
                if request.from_github
                else state.last_night(home)
            )
        directory, name = state.begin(home, earlier)
        with StepProcesses() as processes:
            night = _Night(config, request, earlier, directory, name, processes).run()
        write_atomically(directory / SUMMARY, summary(night, markdown=True))
        write_atomically(directory / NIGHT, msgspec.json.encode(night))
        state.finish(home, directory, config.project.nightly.keep)
        write_page(page_of_night(config, night, directory), directory / PAGE, directory)
    return night, directory


class _Night:
    def __init__(
        self,
        config: Config,
        request: NightlyRequest,
        earlier: state.Earlier | None,
        directory: Path,
        name: str,
        processes: StepProcesses,
    ) -> None:
        self._processes = processes
        self._loan = ExitStack()
        self._is_lent = False
        self._config, self._request, self._earlier, self._directory = (
            config,
            request,
            earlier,
            directory,
        )
        before, commit = (
            earlier.night if earlier else None,
            git.describe(config.root, config.environment)[0],
        )
        self._night = Night(FORMAT, name, before.name if before else None, commit)
        self._night.build = before.build if before else ""
        self._night.rates = [*(before.rates[1 - _MAX_RATES :] if before else ()), Rates(name, {})]
        self._usable: set[str] = set()

    def run(self) -> Night:
        night, history = self._night, self._directory / state.HISTORY
        rules = Rules(self._config.project.bench)
        known = changes.benchmark_steps(history, rules)
        with self._loan:
            for step in self._config.project.nightly.steps:
                actions.fold(f"nightly: {step.name}")
                notify(f"step {step.name}")
                night.steps.append(self._step(step))
                actions.unfold()
        if self._earlier:
            night.changes += changes.changed_benchmarks(
                known, changes.benchmark_steps(history, rules)
            )
            night.changes += changes.step_changes(self._earlier.night, night)
            night.changes.sort(key=lambda change: not change.is_bad)
        lists = (self._directory / state.CARRIED).glob("golden-*.txt")
        night.golden_lists = sorted(path.stem.removeprefix("golden-") for path in lists)
        return night

    def _step(self, step: NightlyStep) -> StepResult:
        if lacking := [name for name in step.needs if name not in self._usable]:
            return StepResult(step.name, None, summary=f"it needs {lacking[0]}")
        started = time.monotonic()
        result = self._build(step) if step.builds else self._other(step)
        result.seconds = round(time.monotonic() - started, 1)
        if result.status == 0 or (step.builds and self._night.build):
            self._usable.add(step.name)
        return result

    def _build(self, step: NightlyStep) -> StepResult:
        night, kept, fresh = (
            self._night,
            self._directory / state.BUILD,
            self._directory / "new-build",
        )
        if self._request.reuse_build and night.build:
            return StepResult(step.name, 0, summary=f"took the build of {night.build}")
        fresh.mkdir()
        status = self._start(step, self._command(step, fresh), fresh)
        if status == 0 and any(fresh.iterdir()):
            self._loan.close()
            self._is_lent = False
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

    def _other(self, step: NightlyStep) -> StepResult:
        build, results = self._directory / state.BUILD, self._directory / step.name
        golden = state.golden_list(self._directory, step.name)
        uses_nights_list = self._uses_nights_list(step)
        starts_list = uses_nights_list and not golden.exists()
        if not self._is_lent:
            self._loan.enter_context(state.build_on_loan(self._directory))
            self._is_lent = True
        result = StepResult(step.name, self._start(step, self._command(step, build), build))
        self._copy_own_results(step)
        if run := run_in(results):
            result.summary = "; ".join([wording.tally(run), *wording.scores(run)])
            self._night.devices = list(dict.fromkeys([*self._night.devices, wording.place(run)]))
            if self._earlier and not starts_list:
                before = run_in(self._earlier.directory / step.name)
                self._night.changes += changed_tests(step.name, before, run)
                self._night.changes += changed_context(step.name, before, run) if before else []
            if run.suite:
                self._night.rates[-1].files |= changes.rates_by_file(run)
                self._after_suite(step, result)
            if uses_nights_list:
                self._remember_passes(run, golden)
        if starts_list and golden.exists():
            self._night.notes.append(f"{step.name} started its golden list.")
        return result

    def _uses_nights_list(self, step: NightlyStep) -> bool:
        """Whether it is a suite that would have no golden list if it were run alone."""
        if step.jaxci[:1] != ("suite",) or not default_results(step.jaxci):
            return False
        has_projects = self._config.project.suite.expected and runs_configured_suite(step.jaxci)
        return not has_projects and not option_value(step.jaxci, "--expected")

    def _remember_passes(self, run: Run, golden: Path) -> None:
        """The suite adds to its list only when it is green. A first pass counts on any night."""
        if run.suite and judge(run) in (Verdict.FAILED, Verdict.MACHINE):
            request = SuiteRequest(expected=golden, update_golden=True)
            lists_of_finished_run(request, self._config, run).add_to_golden(run)

    def _copy_own_results(self, step: NightlyStep) -> None:
        """A step that names a results directory keeps it, and the night takes a copy."""
        results = self._directory / step.name
        words = self._filled(step, self._directory / state.BUILD)
        if step.jaxci and default_results(words) and (named := named_results(words)):
            own = self._config.root / named
            for path in ResultsDirectory(own).files() if own.resolve() != results.resolve() else ():
                if path.is_file() and path.resolve().is_relative_to(own.resolve()):
                    (copy := results / path.relative_to(own)).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    shutil.copyfile(path, copy)

    def _after_suite(self, step: NightlyStep, result: StepResult) -> None:
        results = self._directory / step.name
        logdir, triage = f"--logdir={results}", [*shipped.own_command(), "triage"]
        if self._earlier and run_in(self._earlier.directory / step.name):
            triage.append(f"--baseline={self._earlier.directory / step.name}")
        self._start(step, [*triage, logdir], None, results / "triage.txt")
        accept = [*shipped.own_command(), "accept", logdir]
        if self._request.accept and result.status == 3 and self._start(step, accept, None) == 0:
            self._night.notes.append(f"The regressions of {step.name} were accepted.")

    def _filled(self, step: NightlyStep, build: Path) -> list[str]:
        results = str(self._directory / step.name)
        words = step.jaxci or step.run
        return [word.replace("{build}", str(build)).replace("{results}", results) for word in words]

    def _command(self, step: NightlyStep, build: Path) -> list[str]:
        """The step's command, with the night's options wherever it does not have its own."""
        results, words = self._directory / step.name, self._filled(step, build)
        results.mkdir(exist_ok=True)
        if not step.jaxci:
            return words
        added = []
        if default_results(words) and not named_results(words):
            added.append(f"--results-dir={results}")
        if self._uses_nights_list(step):
            golden = state.golden_list(self._directory, step.name)
            added += [f"--expected={golden}", "--update-golden"]
        for kind in ("passing", "failing") if words[0] == "suite" else ():
            if not option_value(words, f"--{kind}"):
                added.append(f"--{kind}={results}/{kind}.txt")
        at = len(own_arguments(words))
        return [*shipped.own_command(), *words[:at], *added, *words[at:]]

    def _start(
        self, step: NightlyStep, command: list[str], build: Path | None, log: Path | None = None
    ) -> int:
        config = self._config
        # Only the night as a whole speaks to the runner.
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
