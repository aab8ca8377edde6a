"""The pytest plugin that takes its work from the harness, one test at a time."""

import gc
import os
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

import pytest

from . import backend, evidence
from .attribution import Attribution
from .channel import Channel, Message
from .collecting import Collector
from .compilation_cache import SharedCache
from .coverage_parts import CoverageParts
from .installed_project import InstalledProject
from .jax_test_helpers import JaxTestHelpers
from .jax_watcher import JaxWatcher
from .loaded_files import LoadedFiles
from .operation_log import OperationLog
from .outcomes import outcome_of, properties_of
from .preloaded import PreloadedJax
from .program_capture import ProgramCapture
from .program_watcher import ProgramObserver, watch_programs
from .rank_plugin import MARKER_HELP, RankPlugin
from .selection import TypedSelection
from .session_status import SessionStatus

# The harness does these for all workers together.
_OVERRIDDEN_OPTIONS = {"numprocesses": 0, "dist": "no", "tx": [], "xmlpath": None, "maxfail": 0}


class _LazyNextItem:
    """pytest's `nextitem`, requested from the harness only when teardown needs it.

    Asking sooner would hold a test back behind a long one while another worker is idle.
    """

    def __init__(self, ask: Callable[[], "pytest.Item | pytest.Session | None"]) -> None:
        self._ask = ask
        self._nodes: list[pytest.Item | pytest.Session | None] = []

    def __bool__(self) -> bool:
        self._nodes = self._nodes or [self._ask()]
        return self._nodes[0] is not None

    def shares_parent_with(self, item: pytest.Item) -> bool:
        return any(node and node.parent is item.parent for node in self._nodes)

    def __getattr__(self, name: str) -> Any:
        bool(self)
        return getattr(self._nodes[0], name)


def _program_observer(setup: Message) -> ProgramObserver | None:
    if setup["capture"]:
        return ProgramCapture(setup["capture"], setup["backend"])
    return OperationLog(setup["operations"]) if setup["operations"] else None


class Plugin:
    def __init__(
        self, channel: Channel, setup: Message, watcher: JaxWatcher, preloaded: PreloadedJax | None
    ) -> None:
        self._preloaded = preloaded
        self._channel = channel
        self._setup = setup
        self._collector = Collector(setup["marker"])
        self._watcher = watcher
        self._attribution = Attribution(watcher)
        self._status = SessionStatus(setup["outcomes"])
        self._coverage = CoverageParts(channel, setup["coverage"], setup["role"] == "coverage")
        self.helpers = [self._attribution, self._status, self._coverage]  # Further pytest plugins.
        self._loaded = LoadedFiles()
        self._project = InstalledProject(setup["source_tree"]) if setup["source_tree"] else None
        if self._project:
            # The project may be jax itself, which the watcher and a preloaded jax must see first.
            sys.meta_path.insert(sys.meta_path.index(watcher) + 1, self._project)
        if setup["jax_test_helpers"]:
            sys.meta_path.append(JaxTestHelpers(setup["jax_test_helpers"]))
        self._programs = _program_observer(setup)
        if observer := self._programs:
            watcher.when_imported(lambda jax: watch_programs(jax, setup["backend"], observer))
        self._collected = 0
        self._reports: list[pytest.TestReport] = []
        self._next: Message | None = None
        self._maxfail = 0
        self._too_large = False
        self._backend_in_call: str | None = None
        self._output = os.dup(2)
        self._is_rank = "JAXCI_RANK" in os.environ
        if self._is_rank:
            self.helpers.append(RankPlugin(channel, watcher))
            with tempfile.TemporaryFile() as empty:  # The rank runner keeps the output.
                self._output = os.dup(empty.fileno())
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._hlo = Path(setup["hlo"]) if setup["hlo"] else None
        if self._hlo:
            os.environ.update(JAX_DUMP_IR_TO=setup["hlo"], JAX_DUMP_IR_MODES="stablehlo")
        self._cache = SharedCache(
            setup["cache"], setup["cache_is_asked_for"], lambda: channel.notify("cache_used")
        )
        if setup["cache"]:
            watcher.when_imported(self._cache.watch_for_passes)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        self._maxfail = config.option.maxfail or 0
        vars(config.option).update(_OVERRIDDEN_OPTIONS, no_header=True, color="no")
        config.pluginmanager.register(self._collector)
        yield

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", f"{self._setup['marker']}: runs with all devices")
        config.addinivalue_line("markers", MARKER_HELP)

    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        yield
        # Before teardown, since a fixture can change the default device for just this long.
        self._backend_in_call = backend.default_backend()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.showfspath = False
        typed = TypedSelection(session.config, self._setup["typed"])
        while task := self._next or self._channel.receive():
            self._next = None
            if self._setup["role"] == "coverage":
                self._coverage.gather()
                break
            if task["type"] == "discover":
                self._discover(session, typed)
            elif task["type"] == "collect":
                self._collect(session, task, typed)
            elif not self._run(session, task):
                break
        if self._preloaded:
            self._preloaded.stop_checking()
        gc.collect()
        gc.freeze()  # pytest and Python would go over the same objects several times more.
        self._status.finish(session, self._collected)
        return True

    def _discover(self, session: pytest.Session, typed: TypedSelection) -> None:
        self._channel.send(
            "discovered",
            **self._collector.discover(session),
            typed_paths=typed.paths(),
            has_other_options=typed.has_other_options,
            maxfail=self._maxfail,
            measures_coverage=self._coverage.is_measuring,
            has_coverage_gate=self._coverage.has_gate,
        )

    def _collect(self, session: pytest.Session, task: Message, typed: TypedSelection) -> None:
        self._clear_evidence()
        file = task["file"]
        if self._setup["role"] == "control":
            discovered = [found["path"] for found in self._collector.discover(session)["files"]]
            file["undiscovered"] = file["path"] not in discovered
        # Imports make many objects that live for ever, and each collection would visit them all.
        collecting = gc.isenabled()
        gc.disable()
        if self._project and not file["undiscovered"]:
            self._project.prepare_for(file["path"])
        answer = self._collector.collect(session, file, task["listed"], typed)
        gc.freeze()
        if collecting:
            gc.enable()
        if trouble := answer.get("trouble"):
            trouble["output"] = self._read_output()
            trouble["counted_devices"] = self._watcher.asked_for_devices
        self._collected += len(answer["tests"])
        self._save_progress()
        self._channel.send("collected", **answer)

    def _run(self, session: pytest.Session, task: Message) -> bool:
        """Runs a test and reports it. Returns whether this process can run another."""
        self._clear_evidence()
        self._backend_in_call = None
        if self._programs:
            self._programs.begin_test(task["test"])
        report = self._report_of(session, task)
        if self._programs:
            self._programs.end_test(report["outcome"] == "passed")
        self._save_progress()
        healthy = True
        if report["outcome"] in ("failed", "errored") and not task["until_computation"]:
            report["output"] = self._read_output()
            report["hlo"] = evidence.last_hlo(self._hlo) if self._hlo else ""
            # Sent before the check, which a poisoned backend may not survive.
            self._channel.send("failing", report=report)
            healthy, report = backend.is_healthy(), {}
        leaving = not healthy or self._too_large
        self._channel.send(
            "finished",
            report=report or None,
            backend=self._backend_in_call or backend.default_backend(),
            device_count=backend.device_count(),
            healthy=healthy,
            leaving=leaving,
        )
        if self._is_rank:  # The next task must wait until every rank has finished this one.
            self._channel.receive()
        return not leaving

    def _report_of(self, session: pytest.Session, task: Message) -> Message:
        """Runs one test."""
        if (item := self._collector.items.pop(task["test"], None)) is None:
            return {"outcome": "not_run", "message": "another process did not collect it"}
        if task["with_cache"]:
            self._cache.begin_test(getattr(item, "module", None))
        self._attribution.begin_test()
        self._reports, started = [], perf_counter()
        next_item = _LazyNextItem(lambda: self._ask_for_next(session))
        self._watcher.refuses_computations = task["until_computation"]
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        self._watcher.refuses_computations = False
        report = outcome_of(self._reports, left_parent=not next_item.shares_parent_with(item))
        report["seconds"] = perf_counter() - started
        report["backends"] = self._attribution.backends(item)
        report["counted_devices"] = self._attribution.end_test()
        report["properties"] = properties_of(item)
        if self._project and (misplaced := self._project.imported_from_source()):
            report |= {"outcome": "errored", "message": misplaced}
        return report

    def _save_progress(self) -> None:
        """Saves the coverage data and reports the loaded files, which a later crash would lose."""
        self._coverage.save()
        if paths := self._loaded.new_libraries() + self._loaded.new_modules():
            self._channel.send("loaded", paths=paths)

    def _ask_for_next(self, session: pytest.Session) -> pytest.Item | pytest.Session | None:
        if self._maxfail and any(report.failed for report in self._reports):
            return session  # The harness must hear of the failure before it chooses.
        resident = int(os.pread(self._statm, 100, 0).split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        self._too_large = resident > self._setup["memory"]
        if self._too_large:
            return None  # Its fixtures end now, so that a failure there is this test's.
        self._channel.send("next")
        self._next = self._channel.receive()
        if self._next is None:
            return None
        # For a file that is yet to be collected, only the session's fixtures stay.
        return self._collector.items.get(self._next.get("test", ""), session)

    def _flush(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # A test may have closed or replaced it.
                stream.flush()

    def _read_output(self) -> str:
        self._flush()
        return evidence.read_output(self._output)

    def _clear_evidence(self) -> None:
        self._flush()
        os.ftruncate(self._output, 0)
        if self._hlo:
            evidence.clear_hlo(self._hlo)
