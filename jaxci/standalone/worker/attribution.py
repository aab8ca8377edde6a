"""Records on which backends each test computed, and whether it asked JAX for its devices."""

from collections.abc import Generator
from typing import Any

import pytest

from .jax_watcher import JaxWatcher


class Attribution:
    """A fixture that tests share counts only for a test that computes nothing itself.

    Otherwise the first test to use it would get the credit, and results would depend on order.
    """

    def __init__(self, watcher: JaxWatcher) -> None:
        self._watcher = watcher
        self._own: set[str] = set()
        self._of_fixtures: dict[str, set[str]] = {}
        self._asked_outside_tests = False

    def begin_test(self) -> None:
        self._asked_outside_tests |= self._watcher.asked_for_devices
        self._watcher.take_backends()
        self._own, self._watcher.asked_for_devices = set(), False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        self._own |= self._watcher.take_backends()
        yield
        if fixturedef.scope != "function":
            self._of_fixtures[fixturedef.argname] = self._watcher.take_backends()
            self._asked_outside_tests |= self._watcher.asked_for_devices

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        yield
        self._own |= self._watcher.take_backends()

    def backends(self, item: pytest.Item) -> list[str]:
        shared = [self._of_fixtures.get(name, ()) for name in getattr(item, "fixturenames", ())]
        return sorted(self._own or set().union(*shared))

    def end_test(self) -> bool:
        """Returns whether the test, or code that ran before the tests, asked for the devices."""
        asked, self._watcher.asked_for_devices = self._watcher.asked_for_devices, False
        return asked or self._asked_outside_tests
