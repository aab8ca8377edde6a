"""Collecting a suite one file at a time, with pytest's own rules and the project's hooks."""

import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .case_names import parameters_of
from .channel import Message
from .outcomes import last_line, skip_reason
from .parameters import signatures_of
from .rank_plugin import processes_of
from .selection import TypedSelection


class Collector:
    def __init__(self, marker: str) -> None:
        self.items: dict[str, pytest.Item] = {}
        self._marker = marker
        self._directories: dict[Path, object] = {}
        self._found: list[Path] | None = None  # Set while files are listed and not imported.
        self._trouble: list[tuple[pytest.Collector, pytest.CollectReport]] = []
        self._before_deselection: list[pytest.Item] = []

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

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """A hook can drop a test without telling pytest, so all are noted before any runs."""
        self._before_deselection.append(item)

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
        return {"root": str(root), "files": found}

    def _list(self, session: pytest.Session, paths: list[str]) -> list[Path]:
        found: list[Path] = []
        self._found = found
        if paths:
            session.perform_collect(paths)
        self._found = None
        return found

    def collect(
        self, session: pytest.Session, file: Message, listed: list[str], typed: TypedSelection
    ) -> Message:
        self._trouble, self._before_deselection = [], []
        path = file["path"]
        arguments = [f"{path}::{selector}" for selector in file["selectors"]] or [path]
        answer: Message = {}
        try:
            items = [] if file["undiscovered"] else session.perform_collect(arguments)
        except pytest.UsageError as error:
            items, answer = [], {} if self._trouble else {"unknown": str(error)}
        tests = _by_id(file["id"], [item for item in items if isinstance(item, pytest.Item)])
        try:
            answer["processes"] = processes_of(tests)
        except ValueError as error:
            tests, answer = {}, {"trouble": {"outcome": "errored", "message": str(error)}}
        self.items.update(tests)
        _parse_absl_flags()
        existing = _by_id(file["id"], self._before_deselection)
        hidden = typed.wanted({id: item for id, item in existing.items() if id not in tests})
        gone = [id for id in listed if id not in tests and id not in existing]
        return {
            "tests": list(tests),
            **signatures_of(list(tests.values()), str(session.config.rootpath)),
            "parameters": parameters_of(existing | tests, str(session.config.rootpath)),
            "multi": [id for id, item in tests.items() if item.get_closest_marker(self._marker)],
            "hidden": hidden,
            "named": typed.named(hidden, list(tests)),
            "absent": typed.wanted(dict.fromkeys(gone)),
            **self._explain_trouble(),
            **answer,
        }

    def _explain_trouble(self) -> Message:
        if failed := [report for _, report in self._trouble if report.failed]:
            detail = "\n\n".join(report.longreprtext for report in failed)
            error = {"outcome": "errored", "message": last_line(detail), "detail": detail}
            return {"trouble": error}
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
