"""Starts an `accelerator_test`, and fails it unless the tests in its file were run.

Python exits with 0 from a file that only defines tests, and so does one that ignores what
`pytest.main` returns.
"""

import ast
import importlib.util
import os
import re
import sys
import threading
import traceback
import types
import unittest
from typing import Any
from xml.etree import ElementTree

_NO_TESTS_COLLECTED = 5
# A rank stops at its first failure, or it would meet the others in the wrong collective.
_IS_RANK = "JAXCI_RANK" in os.environ
_CLEANUP_SECONDS = 5
_ALL_SKIPPED = (
    '<testsuite><testcase name="all"><skipped message="none ran"/></testcase></testsuite>'
)


class _Source:
    """The tests that a file defines, read without running it."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.tree = ast.parse(file.read(), path)
        nodes = list(ast.walk(self.tree))
        self.names = {n.id for n in nodes if isinstance(n, ast.Name)}
        self.names |= {n.attr for n in nodes if isinstance(n, ast.Attribute)}
        top = list(_top_level(self.tree))
        self.functions = [node.name for node in top if _is_test_function(node)]
        self.classes = [
            node.name
            for node in top
            if isinstance(node, ast.ClassDef) and any(map(_is_test_function, node.body))
        ]
        self.imports_tests = any(
            isinstance(node, ast.ImportFrom)
            and re.fullmatch(r"test_\w+|\w+_test", node.module or "")
            for node in top
        )

    def only_defines_tests(self) -> bool:
        has_entry = {"__name__", "main", "globals"} & self.names
        has_tests = self.functions or self.classes or self.imports_tests
        return bool(has_tests) and not has_entry and self.names.isdisjoint(self.functions)


def _top_level(node: Any) -> Any:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr)):
            yield from _top_level(child)


def _is_test_function(node: Any) -> bool:
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    return is_function and node.name.startswith("test")


class _Sharding:
    """A pytest plugin that keeps the tests of Bazel's shard."""

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if status_file := os.environ.get("TEST_SHARD_STATUS_FILE"):
            open(status_file, "w").close()
            index, total = (int(os.environ[f"TEST_{n}"]) for n in ("SHARD_INDEX", "TOTAL_SHARDS"))
            items[:] = items[index::total]


class _RankFailures:
    """Ends a rank whose cleanup after a failure waits for the others, as at a barrier."""

    def __init__(self) -> None:
        self._stderr = os.dup(2)  # pytest redirects the original.

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._end_soon(report.longreprtext)

    def watch_unittest(self, frameworks: "_Frameworks") -> None:
        def noting(add: Any) -> Any:
            def noted(result: unittest.TestResult, case: unittest.TestCase, error: Any) -> None:
                if result is frameworks.result:
                    self._end_soon("".join([f"{case}\n", *traceback.format_exception(*error)]))
                add(result, case, error)

            return noted

        for name in ("addFailure", "addError"):
            setattr(unittest.TestResult, name, noting(getattr(unittest.TestResult, name)))

    def _end_soon(self, failure: str) -> None:
        def end() -> None:
            said = f"{failure}\nIts cleanup did not end in {_CLEANUP_SECONDS} s.\n"
            os.write(self._stderr, said.encode(errors="replace"))
            os._exit(1)

        timer = threading.Timer(_CLEANUP_SECONDS, end)
        timer.daemon = True
        timer.start()


def _pytest_plugins() -> list[object]:
    return [_RankFailures()] if _IS_RANK else []


def _pytest_options() -> list[str]:
    options = [f"--junitxml={path}"] if (path := os.environ.get("XML_OUTPUT_FILE")) else []
    return [*options, "--exitfirst"] if _IS_RANK else options


def _run_pytest(path: str) -> object:
    if not importlib.util.find_spec("pytest"):
        return f"{path} only defines tests. Add pytest to its Python, or call absltest.main()."
    import pytest

    keyword = os.environ.get("TESTBRIDGE_TEST_ONLY")
    options = ["-p", "no:cacheprovider", *_pytest_options(), *(["-k", keyword] if keyword else [])]
    status = pytest.main([path, *options, *sys.argv[1:]], plugins=[_Sharding(), *_pytest_plugins()])
    # A shard may get no test. Its XML then has no case, which jaxci counts as no pass.
    is_empty_shard = status == _NO_TESTS_COLLECTED and "TEST_SHARD_INDEX" in os.environ
    return 0 if is_empty_shard else int(status)


class _Frameworks:
    """Notes what unittest and pytest do while a script runs."""

    def __init__(self, source: _Source) -> None:
        self.result: unittest.TestResult | None = None
        self.started: list[str] = []  # The ids of that result's tests.
        self.pytest_statuses: list[int] = []
        start = unittest.TestResult.startTestRun

        def start_test_run(result: unittest.TestResult) -> None:
            self.result = self.result or result  # Later ones belong to tests of test runners.
            self.result.failfast |= _IS_RANK
            start(result)

        start_case = unittest.TestResult.startTest

        def start_test(result: unittest.TestResult, case: unittest.TestCase) -> None:
            if result is self.result:
                self.started.append(case.id())
            start_case(result, case)

        unittest.TestResult.startTest = start_test  # type: ignore[method-assign, assignment]
        unittest.TestResult.startTestRun = start_test_run  # type: ignore[method-assign, assignment]
        if _IS_RANK:
            _RankFailures().watch_unittest(self)
        imports_pytest = "pytest" in ast.dump(source.tree) and "main" in source.names
        if imports_pytest and importlib.util.find_spec("pytest"):
            self._watch_pytest()

    def _watch_pytest(self) -> None:
        import pytest

        run = pytest.main

        def main(args: Any = None, plugins: Any = None) -> Any:
            arguments = [*_pytest_options(), *(sys.argv[1:] if args is None else args)]
            self.pytest_statuses.append(
                status := run(arguments, [*(plugins or ()), *_pytest_plugins()])
            )
            return status

        pytest.main = main


def _run_script(path: str, source: _Source) -> object:
    frameworks = _Frameworks(source)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    try:
        exec(compile(source.tree, path, "exec"), vars(module))
    except SystemExit as end:
        if end.code:
            return end.code
    if frameworks.pytest_statuses:
        return int(max(frameworks.pytest_statuses))
    result = frameworks.result
    if result and not result.wasSuccessful():
        return 1
    if unrun := _never_run(source, vars(module), has_run_unittest=result is not None):
        return (
            f"{path} exited with 0 and never ran {', '.join(unrun)}. Remove its `__main__` block "
            "so that pytest runs it, or make them methods of a TestCase and call absltest.main()."
        )
    xml = os.environ.get("XML_OUTPUT_FILE")
    if (
        result
        and xml
        and not os.path.exists(xml)
        and (cases := _unittest_xml(result, frameworks.started))
    ):
        with open(xml, "w") as file:  # Plain unittest writes none, and Bazel would make up a pass.
            file.write(cases)
    return 0


def _unittest_xml(result: unittest.TestResult, started: list[str]) -> str:
    """A rank lists its cases, so that one which another rank skipped or lacks is no pass."""
    if not _IS_RANK:
        return _ALL_SKIPPED if result.testsRun <= len(result.skipped) else ""
    skipped = {case.id(): reason for case, reason in result.skipped}
    suite = ElementTree.Element("testsuite")
    for id in dict.fromkeys([*started, *skipped]):
        case = ElementTree.SubElement(suite, "testcase", name=id.removeprefix("__main__."))
        if id in skipped:
            ElementTree.SubElement(case, "skipped", message=str(skipped[id]))
    return ElementTree.tostring(suite).decode()


def _never_run(source: _Source, defined: dict[str, Any], has_run_unittest: bool) -> list[str]:
    """The tests that no framework ran, and that the file does not mention again."""
    if "globals" in source.names:  # It may find and call them by itself.
        return []
    classes = [
        name
        for name in source.classes
        if (not has_run_unittest or (name.startswith("Test") and not _is_case(defined.get(name))))
    ]
    return [name for name in (*source.functions, *classes) if name not in source.names]


def _is_case(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, unittest.TestCase)


def _require_processes() -> None:
    wanted, given = os.environ.get("ACCELERATOR_TEST_PROCESSES"), os.environ.get("JAXCI_PROCESSES")
    if wanted and not (given and wanted in (given, "all")):
        sys.exit(
            f"This test needs {wanted} processes, and was started with {given or 1}. "
            "Run it with `jaxci test`, and let no [[devices.needs]] change the number."
        )


def main() -> None:
    _require_processes()
    runfiles = os.environ.get("RUNFILES_DIR") or os.environ["TEST_SRCDIR"]
    path = sys.argv[0] = os.path.join(runfiles, os.environ["ACCELERATOR_TEST_MAIN"])
    if os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.path.dirname(path)  # As if Python had been given that file.
    # It stays if something ends the process behind Python's back, and jaxci then fails the test.
    unfinished, pid = os.environ.pop("TEST_PREMATURE_EXIT_FILE", None), os.getpid()
    if unfinished:
        open(unfinished, "w").close()
    source = _Source(path)
    status = _run_pytest(path) if source.only_defines_tests() else _run_script(path, source)
    if unfinished and os.getpid() == pid:
        os.remove(unfinished)
    sys.exit(status)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
