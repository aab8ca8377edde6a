"""Makes a worker's exit status say what the session's hooks decided, and nothing else.

The harness judges failed tests itself, by the golden list. They must not fail the session too.
"""

from collections.abc import Generator
from typing import Any

import pytest


class SessionStatus:
    def __init__(self) -> None:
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
        session.testsfailed = max(0, session.testsfailed - self._failed_reports)
        session.testscollected = max(1, collected)
        if reason := session.shouldfail or session.shouldstop:
            raise session.Failed(reason)
