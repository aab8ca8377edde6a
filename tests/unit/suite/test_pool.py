"""The pool with real pytest workers, which take no lease and import no JAX."""

import os
import sys
import textwrap
from typing import NamedTuple

import psutil
import pytest

from jaxci.errors import UsageError
from jaxci.model import Interference
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.listings import Listings
from jaxci.suite.messages import AttemptReport, File, Setup
from jaxci.suite.pool import WorkerPool
from jaxci.suite.slot import AttemptContext, Timeouts
from jaxci.suite.worker import WorkerSpec

PRELUDE = """
import atexit, os, signal, time, pytest

@pytest.fixture(autouse=True)
def note_process(request):
    with open("started", "a") as file:
        print(request.node.name, os.getpid(), file=file)
"""
PATIENT = Timeouts(test=120, start=120, exit=120)


class Reported(NamedTuple):
    name: str
    report: AttemptReport
    context: AttemptContext


class Suite:
    """One test file, and both the pool's source of tasks and its monitor."""

    def __init__(self, directory, source):
        self.directory = directory
        self.file = File("test_a.py", str(directory / "test_a.py"))
        (directory / self.file.id).write_text(PRELUDE + textwrap.dedent(source))
        (directory / "started").touch()
        (directory / "pytest.ini").touch()
        self.reports = []
        self.session_endings = []

    def task(self, name, **fields):
        return Task(self.file, f"{self.file.id}::test_{name}", **fields)

    def run(self, *tasks, size=1, timeouts=PATIENT, listings=None):
        self.backlog = Backlog(
            task if isinstance(task, Task) else self.task(task) for task in tasks
        )
        variables = {"JAXCI_LEASED_DEVICES": "sim-0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        setup = Setup(["--assert=plain"], "multi", memory=1 << 20, variables={})
        here = self.directory
        spec = WorkerSpec([], sys.executable, here, os.environ | variables, here, setup)
        before = set(psutil.Process().children())
        try:
            with WorkerPool(spec, size, timeouts, self, listings=listings) as pool:
                pool.work(self)
        finally:
            assert set(psutil.Process().children()) <= before
        return [(each.name, each.report.outcome) for each in self.reports]

    def processes(self):
        """The process in which each test last started."""
        lines = (self.directory / "started").read_text().splitlines()
        return {name.removeprefix("test_"): int(pid) for name, pid in map(str.split, lines)}

    def listed(self, file):
        return []

    def reported(self, task, report, context):
        self.reports.append(Reported(task.test.partition("::test_")[2], report, context))
        if context.excuse:
            self.backlog.put_back(task)

    def tick(self, waiting):
        pass

    def observed(self, message):
        pass

    def session_lost(self):
        pass

    def session_ended(self, worker, ending):
        self.session_endings.append(ending.outcome)


def test_every_task_gets_exactly_one_report(tmp_path):
    suite = Suite(
        tmp_path,
        """
        @pytest.mark.parametrize("n", range(20))
        def test_pass(n): pass
        def test_fail(): assert False
        def test_skip(): pytest.skip()
        def test_error(no_such_fixture): pass
        """,
    )
    expected = {f"pass[{n}]": "passed" for n in range(20)}
    expected |= {"fail": "failed", "skip": "skipped", "error": "errored", "absent": "not_run"}
    assert sorted(suite.run(*expected, size=2)) == sorted(expected.items())
    assert len(set(suite.processes().values())) == 2
    assert suite.session_endings == ["passed", "passed"]


def test_a_worker_that_dies_is_replaced_and_its_test_gets_the_blame(tmp_path):
    suite = Suite(
        tmp_path,
        """
        @pytest.fixture
        def fatal_teardown():
            yield
            os._exit(5)

        def test_before(): pass
        def test_exits_with_0(): print("last words"); os._exit(0)
        def test_teardown(fatal_teardown): pass
        def test_after(): pass
        """,
    )
    # By its teardown, the worker has been sent the next test already.
    assert suite.run("before", "exits_with_0", "teardown", "after") == [
        ("before", "passed"),
        ("exits_with_0", "crashed"),
        ("teardown", "crashed"),
        ("after", "passed"),
    ]
    assert "last words" in suite.reports[1].report.output
    assert suite.reports[2].report.message == "exited with status 5"
    assert [each.context.fresh for each in suite.reports] == [True, False, True, True]


def test_only_the_second_kill_is_the_tests_own(tmp_path):
    suite = Suite(tmp_path, "def test_killed(): os.kill(os.getpid(), signal.SIGKILL)")
    assert suite.run("killed") == [("killed", "crashed")] * 2
    assert [each.context.excuse for each in suite.reports] == [Interference.KILLED, None]


def test_a_test_that_hangs_times_out(tmp_path):
    suite = Suite(tmp_path, "def test_hangs(): time.sleep(600)")
    assert suite.run("hangs", timeouts=PATIENT._replace(test=0.5)) == [("hangs", "timed_out")]
    ((_, report, context),) = suite.reports
    assert report.message == "stopped after 0.5 s"
    assert not context.killed


def test_a_task_that_runs_alone_shares_its_process_with_no_other(tmp_path):
    suite = Suite(tmp_path, "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    suite.run("a", suite.task("b", alone=True), "c")
    assert len(set(suite.processes().values())) == 3


def test_a_crash_on_the_way_out_is_the_sessions_and_not_a_tests(tmp_path):
    suite = Suite(tmp_path, "def test_a(): atexit.register(os._exit, 5)")
    assert suite.run("a") == [("a", "passed")]
    assert suite.session_endings == ["crashed"]


def test_parameters_that_differ_between_workers_end_the_run(tmp_path):
    source = '@pytest.mark.parametrize("n", [os.getpid()], ids=["n"])\ndef test_a(n): pass'
    suite = Suite(tmp_path, source)
    with pytest.raises(UsageError, match="other parameters in another process"):
        suite.run("a[n]", suite.task("a[n]", alone=True), listings=Listings(False))
    assert len(suite.reports) == 1


def test_an_interrupted_pool_blames_no_test_and_leaves_no_process(tmp_path):
    suite = Suite(tmp_path, "def test_a(): time.sleep(600)\ndef test_b(): time.sleep(600)")
    interrupts = [KeyboardInterrupt]

    def interrupt_once_both_run(waiting):
        if interrupts and len(suite.processes()) == 2:
            raise interrupts.pop()

    suite.tick = interrupt_once_both_run
    with pytest.raises(KeyboardInterrupt):
        suite.run("a", "b", size=2)
    assert not any(map(psutil.pid_exists, suite.processes().values()))
    assert (suite.reports, suite.session_endings) == ([], [])
