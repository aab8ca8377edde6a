"""Hands each step's history of test outcomes from night to night, and finds flaky tests in it."""

from pathlib import Path

import msgspec

from jaxci.errors import UsageError
from jaxci.host.files import write_atomically
from jaxci.model import Expectation
from jaxci.results.changes import case_of
from jaxci.results.events import run_in
from jaxci.results.golden import GoldenEntry, line_of
from jaxci.results.night import FlakySuggestion, Night, read_night
from jaxci.results.outcome_history import MAX_NIGHTS, Mark, OutcomeHistory, read_outcome_history
from jaxci.results.run import Run
from jaxci.workflows.nightly import state

_FLAKES_TO_SUGGEST = 2  # Once can be the machine's fault.
_MAX_SUGGESTIONS = 200


def history_until(night: Path, step: str) -> OutcomeHistory:
    """A step's history up to a finished night. A missing one is rebuilt from the kept nights."""
    if (path := state.outcome_history(night, step)).exists():
        return read_outcome_history(path)
    return _history_from_runs(night, step)


def _history_from_runs(night: Path, step: str) -> OutcomeHistory:
    nights = [(night, read_night(night))]
    while nights[-1][1].previous and len(nights) < MAX_NIGHTS:
        if not (before := state.night_before(nights[-1][0])):
            break
        nights.append((before, read_night(before)))
    history = OutcomeHistory()
    for directory, record in reversed(nights):
        if run := run_in(directory / step):
            history.add(record.name, run)
    return history


def record_outcomes(
    night: Night, directory: Path, earlier: state.StoredNight | None, step: str, run: Run
) -> None:
    history = OutcomeHistory()
    try:
        history = history_until(earlier.directory, step) if earlier else history
    except UsageError as error:  # No verdict depends on it, so it must not end the night.
        night.notes.append(f"The history of the tests of {step} starts again. {error.problem}")
    history.add(night.name, run)
    (path := state.outcome_history(directory, step)).parent.mkdir(exist_ok=True)
    write_atomically(path, msgspec.json.encode(history))
    if run.suite:  # Only suites have a flaky list.
        night.flaky += _suggestions(history, step, run)


def _suggestions(history: OutcomeHistory, step: str, run: Run) -> list[FlakySuggestion]:
    unlisted = [r for r in run.results() if r.expected is not Expectation.FLAKY]
    records = [history.tests.get(case_of(run, result.id)) for result in unlisted]
    # Most tests have had one outcome on all nights, and need no closer look.
    varied = [r for r in records if r and (Mark.FLAKY in r.marks or len(set(r.marks)) > 1)]
    summaries = [history.summary(step, record) for record in varied]
    flaky = [each for each in summaries if each.flaky_nights >= _FLAKES_TO_SUGGEST]
    flaky.sort(key=lambda each: (-each.flake_rate, each.id))
    entries = [
        GoldenEntry(each.id, f"flaky on {each.flaky_nights} of {each.nights_run} nights")
        for each in flaky[:_MAX_SUGGESTIONS]
    ]
    return [FlakySuggestion(step, entry.id, line_of(entry)) for entry in entries]
