"""pytest-cov across workers: each keeps its own data, and a last one reports on all of it."""

import os
import re
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytest

from .channel import Channel


@contextmanager
def _omitting_the_worker() -> Iterator[None]:
    """A bare --cov measures all code outside the interpreter's directories, and so this package.

    pytest-cov makes and starts its measurement in one call, with no hook between the two.
    """
    from coverage import Coverage

    start = Coverage.start
    pattern = re.sub(r"[][*]", "?", os.path.dirname(os.path.realpath(__file__))) + "/*"

    def start_without(self: Any) -> None:
        self.set_option("run:omit", [*self.get_option("run:omit"), pattern])
        start(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Coverage, "start", start_without)
        yield


class CoverageParts:
    def __init__(self, channel: Channel, directory: str, combines: bool) -> None:
        self._channel = channel
        self._directory = directory
        self._combines = combines
        self._cov: Any = None  # pytest-cov's plugin, if it is measuring.
        self.has_gate = False

    @property
    def is_measuring(self) -> bool:
        return self._cov is not None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        """pytest-cov starts here, and would erase and overwrite the other workers' data."""
        options = early_config.known_args_namespace
        is_wanted = getattr(options, "cov_source", None) and not options.no_cov
        if is_wanted:
            vars(options).update(numprocesses=0, dist="no", distload=False)
            if not self._combines:
                os.makedirs(self._directory, exist_ok=True)
                os.environ["COVERAGE_FILE"] = f"{tempfile.mkdtemp(dir=self._directory)}/data"
        with _omitting_the_worker() if is_wanted else nullcontext():
            yield
        plugin = early_config.pluginmanager.get_plugin("_cov")
        self._cov = plugin if plugin and plugin.cov_controller else None
        if self._cov:
            self.has_gate = bool(plugin.options.cov_fail_under)
            if not self._combines:
                vars(plugin.options).update(cov_fail_under=None, cov_report={})

    def save(self) -> None:
        """Called after each test, so that a crash loses only its own lines."""
        if self._cov:
            self._cov.cov_controller.cov.save()

    def gather(self) -> None:
        """Puts the workers' data where pytest-cov looks for parts to combine."""
        combined = self._cov.cov_controller.combining_cov.config.data_file
        parts = [p for p in Path(self._directory).glob("*/data*") if "-journal" not in p.name]
        for number, part in enumerate(parts):
            shutil.copyfile(part, f"{combined}.jaxci.{number}")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        """pytest-cov judges the total as this hook ends."""
        outcome = yield
        if self._combines and self._cov and outcome.excinfo is None:
            self._channel.send(
                "coverage",
                percent=self._cov.cov_total,
                required=self._cov.options.cov_fail_under,
                is_enough=not session.testsfailed,
                report=self._cov.cov_report.getvalue(),
            )
