"""Collecting a suite one file at a time, with pytest's own rules and the project's hooks."""

import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from .channel import Message
from .outcomes import last_line, skip_reason


class Collector:
    def __init__(self, marker: str) -> None:
        self.items: dict[str, pytest.Item] = {}
        self._marker = marker
        self._directories: dict[Path, object] = {}
        self._found: list[Path] | None = None  # Set while files are listed and not imported.
        self._trouble: list[tuple[pytest.Collector, pytest.CollectReport]] = []
        self._deselected: list[pytest.Item] = []

    @pytest.hookimpl(hookwrapper=True, optionalhook=True)
    def pytest_collect_directory(self, path: Path) -> Generator[None, Any, None]:
        """One node for each directory, since a conftest's fixtures are tied to the first."""
        outcome = yield
        if outcome.excinfo is None and (node := outcome.get_result()):
            outcome.force_result(self._directories.setdefault(path, node))

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_list_file(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if self._found is None or not is_file:
            return None
        self._found.append(collector.path)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is None and not (report := outcome.get_result()).passed:
            self._trouble.append((collector, report))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def discover(self, session: pytest.Session) -> Message:
        """The files to collect. One that only node ids name comes with their `::` parts."""
        arguments = [argument.partition("::") for argument in session.config.args]
        files: dict[Path, list[str]] = {}
        for path, _, selector in arguments:
            if selector:
                for file in self._list(session, [path]):
                    files.setdefault(file, []).append(selector)
        whole = [path for path, _, selector in arguments if not selector]
        files.update({file: [] for file in self._list(session, whole)})
        # A directory whose conftest fails. Collecting it says why.
        files.update({collector.path: [] for collector, _ in self._trouble})
        root = session.config.rootpath
        found = [
            {"id": os.path.relpath(path, root), "path": str(path), "selectors": selectors}
            for path, selectors in files.items()
        ]
        folders = [os.path.abspath(path) for path in whole if os.path.isdir(path)]
        return {"root": str(root), "files": found, "folders": folders}

    def _list(self, session: pytest.Session, paths: list[str]) -> list[Path]:
        found: list[Path] = []
        self._found = found
        if paths:
            session.perform_collect(paths)
        self._found = None
        return found

    def collect(self, session: pytest.Session, file: Message) -> Message:
        self._trouble, self._deselected = [], []
        path = file["path"]
        answer: Message = {}
        try:
            items = session.perform_collect([f"{path}::{s}" for s in file["selectors"]] or [path])
        except pytest.UsageError as error:
            items, answer = [], {} if self._trouble else {"unknown": str(error)}
        tests = _by_id(file["id"], [item for item in items if isinstance(item, pytest.Item)])
        self.items.update(tests)
        _parse_absl_flags()
        return {
            "tests": list(tests),
            "multi": [id for id, item in tests.items() if item.get_closest_marker(self._marker)],
            "deselected": list(_by_id(file["id"], self._deselected)),
            **self._explain_trouble(),
            **answer,
        }

    def _explain_trouble(self) -> Message:
        if failed := [report for _, report in self._trouble if report.failed]:
            detail = "\n\n".join(report.longreprtext for report in failed)
            return {
                "trouble": {"outcome": "errored", "message": last_line(detail), "detail": detail}
            }
        if self._trouble:
            return {"trouble": {"outcome": "skipped", "message": skip_reason(self._trouble[0][1])}}
        return {}


def _by_id(file: str, items: list[pytest.Item]) -> dict[str, pytest.Item]:
    tests: dict[str, pytest.Item] = {}
    for item in items:
        # pytest's own id has no path for a file outside the root directory.
        id = name = f"{file}::{item.nodeid.partition('::')[2] or item.name}"
        repeat = 1
        while id in tests:
            repeat += 1
            id = f"{name}#{repeat}"
        tests[id] = item
    return tests


def _parse_absl_flags() -> None:
    """absltest.main would have, and `create_tempdir` and others refuse to work until then."""
    if (flags := sys.modules.get("absl.flags")) and not flags.FLAGS.is_parsed():
        flags.FLAGS.mark_as_parsed()


def matching(keyword: str, ids: list[str]) -> list[str]:
    """The ids that -k would select, for tests that no longer exist to be asked."""
    from _pytest.mark.expression import Expression

    def selects(id: str) -> bool:
        def matcher(name: str, /, **_: object) -> bool:
            return name.lower() in id.lower()

        return expression.evaluate(matcher)

    expression = Expression.compile(keyword)
    return list(filter(selects, ids))
