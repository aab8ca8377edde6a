"""`jaxci report`: the page of whatever a directory holds."""

import re
from pathlib import Path

from jaxci.bench import page as benchmarks
from jaxci.bench.calibration import CALIBRATION, Calibration
from jaxci.bench.comparison import COMPARISON, Comparison
from jaxci.bench.history import History, history_directory, is_history, read_history
from jaxci.bench.rows import Rules
from jaxci.bench.samples import SAMPLES, read_samples
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.stored import read_stored
from jaxci.report.html.document import Page
from jaxci.report.html.run import Stored, failures_of, run_page
from jaxci.results.directory import EVENTS, PAGE, read_log_end
from jaxci.results.events import read_run, run_in
from jaxci.results.night import NIGHT, Night, StepResult, read_night
from jaxci.workflows.nightly import page as night
from jaxci.workflows.nightly.state import HISTORY

_AGAIN = "Run the job again."


def page_of(config: Config, directory: Path, baseline: Path | None) -> Page:
    if (directory / EVENTS).exists():
        earlier = Stored(read_run(baseline / EVENTS), baseline) if baseline else None
        stored = Stored(read_run(directory / EVENTS), directory)
        return run_page(stored, config.project, earlier)
    page = _page_of_measurements(config, directory) or _page_of_build(directory)
    page = page or _page_of_workflow(directory)
    if not page:
        raise UsageError(
            f"{directory} holds no results of jaxci's.",
            "Name the directory of a test run, a benchmark, a build or a night.",
        )
    if baseline:
        raise UsageError(f"{directory} holds no test run.", "Leave out --baseline.")
    return page


def _page_of_measurements(config: Config, directory: Path) -> Page | None:
    if (directory / NIGHT).exists():
        return page_of_night(config, read_night(directory), directory)
    if (directory / COMPARISON).exists():
        return benchmarks.comparison_page(read_stored(directory / COMPARISON, Comparison, _AGAIN))
    if (directory / CALIBRATION).exists():
        return benchmarks.calibration_page(
            read_stored(directory / CALIBRATION, Calibration, _AGAIN)
        )
    if (directory / SAMPLES).exists():
        samples = read_samples(directory / SAMPLES)
        return benchmarks.samples_page(samples, _history(config, history_directory(config)))
    return benchmarks.history_page(_history(config, directory)) if is_history(directory) else None


def _page_of_build(directory: Path) -> Page | None:
    from jaxci.wheels import report as wheels
    from jaxci.xla import report as xla

    if (directory / xla.REPORT).exists():
        return read_stored(directory / xla.REPORT, xla.XlaBuildReport, _AGAIN).page()
    if (directory / wheels.REPORT).exists():
        return read_stored(directory / wheels.REPORT, wheels.WheelReport, _AGAIN).page()
    return None


def _page_of_workflow(directory: Path) -> Page | None:
    from jaxci.workflows.bisect import report as bisection
    from jaxci.workflows.matrix import report as matrix

    if searched := bisection.read_result(directory):
        return bisection.page(searched.details)
    if cells := matrix.read_result(directory):
        return matrix.page(cells.details, directory)
    return None


def _history(config: Config, directory: Path) -> History:
    return read_history(directory, re.compile(""), Rules(config.project.bench))


def page_of_night(config: Config, stored: Night, directory: Path) -> Page:
    steps = {step.name: _step(config, directory, step) for step in stored.steps}
    return night.night_page(stored, steps, benchmarks.trends(_history(config, directory / HISTORY)))


def _step(config: Config, directory: Path, step: StepResult) -> night.StepOutput:
    name = step.name
    results, rules = directory / name, config.project.triage.rules
    run, compared = run_in(results) if step.status else None, (results / COMPARISON).exists()
    return night.StepOutput(
        f"{name}/{PAGE}" if (results / PAGE).exists() else "",
        f"{name}.log" if (directory / f"{name}.log").exists() else "",
        read_log_end(directory, f"{name}.log", 4000) if step.status else "",
        failures_of(Stored(run, results), rules) if run else None,
        benchmarks.ratios(read_stored(results / COMPARISON, Comparison, _AGAIN))
        if compared
        else None,
    )
