"""Takes the tests that use pytest-benchmark's `benchmark` fixture, and stands in for it."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from .driver import Benchmark, connect, serve
from .state import State


class BenchmarkFixture:
    """Replaces pytest-benchmark's fixture.

    It ignores the rounds and iterations that a test names.
    """

    enabled, disabled = True, False

    def __init__(self, state: State) -> None:
        self._state = state
        self.name, self.group = state.name, None
        self.extra_info: dict[str, object] = {}

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state, result = self._state, None
        while state:
            result = function(*args, **kwargs)
        return result

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: "Mapping[str, Any] | None" = None,
        setup: "Callable[[], Any] | None" = None,
        teardown: "Callable[..., Any] | None" = None,
        **_: int,
    ) -> Any:
        if not (setup or teardown):
            return self(target, *args, **(kwargs or {}))
        result = None
        while self._state:
            given = (setup and self._untimed(setup)) or (args, kwargs or {})
            result = target(*given[0], **given[1])
            if teardown:
                self._untimed(partial(teardown, *given[0], **given[1]))
        return result

    def _untimed(self, function: Callable[[], Any]) -> Any:
        self._state.pause_timing()
        result = function()
        self._state.resume_timing()
        return result


class TestFailed(Exception):
    pass


class _Fixtures:
    current: BenchmarkFixture

    @pytest.fixture
    def benchmark(self) -> BenchmarkFixture:
        return self.current


class _Plugin:
    def __init__(self) -> None:
        self._channel, self._fixtures = connect(), _Fixtures()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # Only now, so that its options may stand in the project's addopts.
        if real := config.pluginmanager.get_plugin("benchmark"):
            config.pluginmanager.unregister(real)
        config.addinivalue_line("markers", "benchmark: options of pytest-benchmark")
        config.pluginmanager.register(self._fixtures)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            return True  # pytest then says what could not be collected, and fails.
        items = [item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())]
        found = {}
        for item in items:
            name = item.nodeid.partition("::")[2]
            found[name] = Benchmark(partial(self._run, item), name)
        serve(self._channel, found)
        return True

    def _run(self, item: pytest.Item, state: State) -> None:
        fixture = self._fixtures.current = BenchmarkFixture(state)
        for report in runtestprotocol(item, log=False):
            if report.failed:
                print(report.longreprtext, file=sys.stderr)
                crash = getattr(report.longrepr, "reprcrash", None)
                raise TestFailed(crash.message if crash else report.longreprtext)
            if report.skipped:
                why = report.longrepr  # A place and a reason, or the traceback of an xfail.
                state.skip_with_error(why[2] if isinstance(why, tuple) else "xfail")
        state.counters |= {k: v for k, v in fixture.extra_info.items() if type(v) in (int, float)}


def main(path: str) -> None:
    options = ["-s", "-q", "-p", "no:cacheprovider"]
    options += ["-n0"] if importlib.util.find_spec("xdist") else []
    os.dup2(2, 1)
    sys.exit(pytest.main([path, *options], plugins=[_Plugin()]))
