"""`jaxci nightly`: take over from the last night, run every step, compare, store the night."""

from pathlib import Path

import msgspec

from jaxci.bench.rows import Rules
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.files import write_atomically
from jaxci.host.locks import locked
from jaxci.job.contract import job
from jaxci.report.html.file import write_page
from jaxci.report.night import summary
from jaxci.results.directory import PAGE, SUMMARY
from jaxci.results.envelope import Result
from jaxci.results.night import FORMAT, NIGHT, Night, Rates, result_of_night
from jaxci.workflows.nightly import changes, state
from jaxci.workflows.nightly.command import check_matrices
from jaxci.workflows.nightly.culprits import add_culprits
from jaxci.workflows.nightly.steps import NightlyRequest, StepRunner
from jaxci.workflows.pages import page_of_night
from jaxci.workflows.processes import StepProcesses

_MAX_RATES = 400


@job
def run_night(config: Config, request: NightlyRequest) -> Result[Night]:
    if not config.project.nightly.steps:
        raise UsageError("jaxci.toml lists no nightly step.", "Add [[nightly.steps]] to it.")
    check_matrices(config)
    home = state.state_directory(config)
    home.mkdir(parents=True, exist_ok=True)
    with locked(home, "another nightly run"):
        earlier = _last_night(config, request, home)
        directory, name = state.begin(home, earlier)
        night = _new_night(config, name, earlier.night if earlier else None)
        history, rules = directory / state.HISTORY, Rules(config.project.bench)
        known_shifts = changes.benchmark_shifts(history, rules)
        with StepProcesses() as processes:
            StepRunner(config, request, night, earlier, directory, processes).run_all()
        if earlier:
            shifts = changes.benchmark_shifts(history, rules)
            night.changes += changes.changed_benchmarks(known_shifts, shifts)
            night.changes += changes.step_changes(earlier.night, night)
            night.changes.sort(key=lambda change: not change.is_bad)
        _store(config, night, home, directory)
        # Only now, so that a kill during a long search does not lose the night.
        if config.project.nightly.bisect_budget and not night.passed:
            add_culprits(config, night, earlier.night if earlier else None, directory)
            _store(config, night, home, directory)
    return result_of_night(night, directory)


def _last_night(config: Config, request: NightlyRequest, home: Path) -> state.StoredNight | None:
    if request.first_night:
        return None
    return state.import_from_github(config, home) if request.from_github else state.last_night(home)


def _new_night(config: Config, name: str, before: Night | None) -> Night:
    commit = git.describe(config.root, config.environment)[0]
    if not before:
        return Night(FORMAT, name, None, commit, rates=[Rates(name, {})])
    rates = [*before.rates[1 - _MAX_RATES :], Rates(name, {})]
    return Night(FORMAT, name, before.name, commit, build=before.build, rates=rates)


def _store(config: Config, night: Night, home: Path, directory: Path) -> None:
    lists = (directory / state.CARRIED).glob("golden-*.txt")
    night.golden_lists = sorted(path.stem.removeprefix("golden-") for path in lists)
    write_atomically(directory / SUMMARY, summary(night, markdown=True))
    write_atomically(directory / NIGHT, msgspec.json.encode(night))
    state.finish(home, directory, config.project.nightly.keep)
    write_page(page_of_night(config, night, directory), directory / PAGE, directory)
