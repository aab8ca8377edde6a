"""`jaxci history`: how tests have fared over the nights."""

from msgspec import Struct

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.results.matching import is_named
from jaxci.results.outcome_history import TestSummary
from jaxci.workflows.nightly import state
from jaxci.workflows.nightly.outcomes import history_until


class TestHistories(Struct):
    nights: dict[str, list[str]]  # By step, the oldest first. A test has a mark for each.
    tests: list[TestSummary]


def histories_of_tests(config: Config, test: str | None, step: str | None) -> TestHistories:
    """Covers all tests, or those that `test` names. The newest failures come first."""
    home = state.state_directory(config)
    if not (last := state.last_night(home)):
        raise UsageError(
            f"{home} holds no finished night.", "Run `jaxci nightly`, or set JAXCI_NIGHTLY_STATE."
        )
    steps = [each.name for each in last.night.steps]
    if step and step not in steps:
        raise UsageError(f"The last night has no step {step}.", f"It has {', '.join(steps)}.")
    found = TestHistories({}, [])
    for name in [step] if step else steps:
        history = history_until(last.directory, name)
        if records := [r for r in history.tests.values() if not test or is_named(r.id, test)]:
            found.nights[name] = [night.name for night in history.nights]
            found.tests += [history.summary(name, record) for record in records]
    if not found.tests:
        raise UsageError(
            f"No night ran a test {test}." if test else "No night ran a test.",
            "Name a file, class or test of a `suite` or `test` step.",
        )
    found.tests.sort(key=lambda each: (each.failing_since or "", each.flake_rate), reverse=True)
    return found
