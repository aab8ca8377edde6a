"""The `jaxci_processes` marker, and what a worker does differently as one of several ranks."""

import os
import sys
import time
import unittest
from collections.abc import Generator
from typing import Any

import pytest

from . import backend
from .channel import Channel
from .jax_watcher import JaxWatcher
from .outcomes import outcome_of

MARKER = "jaxci_processes"
MARKER_HELP = f"{MARKER}(count, devices=1): runs in that many processes, joined by jax.distributed"
_MAX_COUNT = 4096


def processes_of(tests: dict[str, pytest.Item]) -> dict[str, tuple[int | None, int | None]]:
    """The processes of each marked test, and the devices of each. None is "all".

    Raises ValueError, with advice, for a marker that says anything else.
    """
    found = {}
    for id, item in tests.items():
        if marker := item.get_closest_marker(MARKER):
            try:
                found[id] = _arguments(*marker.args, **marker.kwargs)
            except (TypeError, ValueError):
                raise ValueError(
                    f"{id} has a {MARKER} marker that is not valid. Give it a number of processes "
                    f'from 1 to {_MAX_COUNT} or "all", as in {MARKER}(2) or {MARKER}(2, devices=4)'
                ) from None
    return found


def _arguments(count: object, devices: object = 1) -> tuple[int | None, int | None]:
    return _number(count), _number(devices)


def _number(value: object) -> int | None:
    if value == "all":
        return None
    if type(value) is not int or not 1 <= value <= _MAX_COUNT:
        raise ValueError(value)
    return value


def _has_failed(item: pytest.Item) -> bool:
    """pytest keeps what a TestCase raised until it makes the report."""
    harmless = (pytest.skip.Exception, pytest.xfail.Exception, unittest.SkipTest)
    return any(not raised.errisinstance(harmless) for raised in vars(item).get("_excinfo") or ())


class RankPlugin:
    """Joins the other ranks, and tells ranks/suite_worker.py of a failure before any teardown."""

    def __init__(self, channel: Channel, watcher: JaxWatcher) -> None:
        self._channel = channel
        self._rank, self._total = int(os.environ["JAXCI_RANK"]), int(os.environ["JAXCI_PROCESSES"])
        self._initialize: Any = None  # JAX's own, once it is imported.
        self._has_joined = False
        self._started = 0.0
        self._pid = os.getpid()
        watcher.when_imported(self._watch)

    def _watch(self, jax: Any) -> None:
        """Joins as late as it can, so that a conftest can still configure JAX."""
        bridge, self._initialize = jax._src.xla_bridge, jax.distributed.initialize
        start = bridge.backends

        def backends() -> Any:
            self._join()
            return start()

        bridge.backends = backends
        # A worker runs many tests, and JAX allows one call in a process.
        jax.distributed.initialize = jax._src.distributed.initialize = self._join
        jax.distributed.shutdown = lambda: None  # JAX disconnects at exit.

    def _join(self, *args: Any, **kwargs: Any) -> None:
        if self._initialize and not self._has_joined and os.getpid() == self._pid:
            self._has_joined = True
            self._initialize(*args, **kwargs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._started = time.perf_counter()
        self._join()
        # JAX's own multi-process tests expect the flags that their launcher gives a rank.
        if launcher := sys.modules.get("jax._src.test_multiprocess"):
            flags = sys.modules["absl.flags"].FLAGS
            flags[launcher.NUM_PROCESSES.name].value = self._total
            flags[launcher.MULTIPROCESS_TEST_WORKER_ID.name].value = self._rank

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        """A TestCase's tearDown runs before pytest reports, and may wait for the other ranks."""
        case = getattr(item, "instance", None)
        if isinstance(case, unittest.TestCase) and not item.get_closest_marker("xfail"):
            tear_down = case.tearDown
            vars(case)["tearDown"] = lambda: None if _has_failed(item) else tear_down()
        yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            failure = outcome_of([report], left_parent=False)
            failure["seconds"] = time.perf_counter() - self._started
            self._channel.send("rank_failed", report=failure, at=time.time())

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """After pytest.exit, JAX would keep this process waiting for the others."""
        report = {"outcome": "crashed", "message": excinfo.exconly()}
        self._channel.send("rank_failed", report=report, at=time.time())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        with open("/proc/self/statm") as file:
            memory = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        self._channel.send("rank_state", memory=memory, processes=backend.process_count())
