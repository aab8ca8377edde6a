"""Makes a worker's exit status say what the session's hooks decided, and nothing else.

The harness judges failed tests itself, by the golden list. They must not fail the session too.
"""

from collections.abc import Generator
from typing import Any

import pytest


class SessionStatus:
    def __init__(self, outcomes_elsewhere: dict[str, str]) -> None:
        self._outcomes_elsewhere = outcomes_elsewhere
        self._failed_reports = 0

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, None]:
        """Keeps pytest's dots out of the tests' output. Hooks can still count passes and skips."""
        outcome = yield
        if outcome.excinfo is None:
            category = "" if report.failed else (outcome.get_result() or [""])[0]
            outcome.force_result((category, "", ""))

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._failed_reports += report.failed

    pytest_collectreport = pytest_runtest_logreport

    def finish(self, session: pytest.Session, collected: int) -> None:
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.stats.pop("error", None)  # Of collection.
            # Not through pytest_runtest_logreport, which has already had each test once.
            for id, outcome in self._outcomes_elsewhere.items():
                terminal.stats.setdefault(outcome, []).append(_report(id, outcome))
        session.testsfailed = max(0, session.testsfailed - self._failed_reports)
        session.testscollected = max(1, collected)
        if reason := session.shouldfail or session.shouldstop:
            raise session.Failed(reason)


def _report(id: str, outcome: Any) -> pytest.TestReport:
    file, _, name = id.partition("::")
    reason = (file, 0, "Skipped in another process") if outcome == "skipped" else None
    return pytest.TestReport(id, (file, 0, name), {}, outcome, reason, "call")
