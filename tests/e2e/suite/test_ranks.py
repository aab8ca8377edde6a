"""Tests that the marker `jaxci_processes` runs in several processes."""

import pytest

from support.processes import is_running

HEAD = """
import os, pathlib, signal, time, unittest
import pytest
RANK = int(os.environ.get("JAXCI_RANK", -1))
two = pytest.mark.jaxci_processes(2)

def note(name):
    with open("noted", "a") as file:
        file.write(f"{name} {os.getpid()} {os.environ['JAXCI_LEASED_DEVICES']}\\n")

def only_on(rank, name):
    "The other rank waits for ever, as in a collective. This one goes on once that has begun."
    print("I am", RANK)
    if RANK != rank:
        note(name)
        pathlib.Path(name).touch()
        time.sleep(3600)
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def run(suite, source, *arguments, **options):
    suite.write("r_test.py", HEAD + source)
    results = suite.run("r_test.py", *arguments, **options)
    short = {id.rpartition("::")[2]: id for id, test in results.tests.items() if test["attempts"]}
    return results, {name: results.last(id) for name, id in short.items()}


def noted(suite):
    return [line.split() for line in suite.read("noted").splitlines()]


def test_each_rank_runs_the_test_on_its_own_devices(suite):
    source = """
@pytest.fixture(scope="module")
def shared(): note("fixture")
@two
def test_a(shared, request):
    request.addfinalizer(lambda: time.sleep(RANK / 5))  # The other rank must not run ahead.
    note("a")
@two
def test_b(shared): note("b")
@pytest.mark.jaxci_processes("all", devices=2)
def test_wide(): note("wide")
def test_plain(): assert RANK == -1
"""
    _, last = run(suite, source, "--", "--strict-markers")
    assert {attempt["outcome"] for attempt in last.values()} == {"passed"}
    assert last["test_a"]["devices"] == ["sim-0", "sim-1"]
    assert last["test_wide"]["properties"] == [["processes", "2"]]
    ran = noted(suite)
    expected = [(name, f"sim-{rank}") for name in ("a", "b", "fixture") for rank in (0, 1)]
    expected += [("wide", "sim-0,sim-1"), ("wide", "sim-2,sim-3")]
    assert sorted((name, devices) for name, _, devices in ran) == expected
    assert len({pid for _, pid, _ in ran}) == 4


def test_one_rank_decides_and_the_others_are_ended(suite):
    source = """
@two
def test_fails():
    only_on(1, "fails")
    assert 1 + 1 == 3
@two
def test_crashes():
    only_on(1, "crashes")
    os.kill(os.getpid(), signal.SIGSEGV)
@two
def test_leaves():
    only_on(0, "leaves")
    os._exit(0)
@two
class Case(unittest.TestCase):
    def tearDown(self): time.sleep(3600)
    def test_case(self):
        only_on(1, "case")
        self.fail("before a barrier")
@pytest.fixture
def untidy():
    yield
    assert RANK == 0
@two
def test_teardown(untidy): pass
@two
def test_skips():
    if RANK: pytest.skip("not here")
@two
def test_passes(): pass
"""
    results, last = run(suite, source, "--timeout=3000", status=3)
    assert {name: (a["outcome"], a.get("message", "")[:52]) for name, a in last.items()} == {
        "test_fails": ("failed", "rank 1 of 2 failed first: assert (1 + 1) == 3"),
        "test_crashes": ("crashed", "rank 1 of 2 failed first: killed by SIGSEGV"),
        "test_leaves": ("crashed", "rank 0 of 2 failed first: exited with status 0"),
        "test_case": ("failed", "rank 1 of 2 failed first: AssertionError: before a b"),
        "test_teardown": ("errored", "rank 1 of 2 failed first: assert 1 == 0"),
        "test_skips": ("skipped", "rank 1 of 2 did not run it: not here"),
        "test_passes": ("passed", ""),
    }
    log = results.log("r_test.py::test_fails")
    assert "---- rank 0 ----\nI am 0\n---- rank 1 ----\nI am 1\n" in log
    assert "in test_crashes" in last["test_crashes"]["detail"]
    assert not any(is_running(int(pid)) for _, pid, _ in noted(suite))


def test_ranks_are_replaced_together_when_one_has_grown(suite):
    source = """
kept = []
@two
def test_a():
    note("a")
    kept.append(b"x" * (RANK << 28))
@two
def test_b(): note("b")
"""
    run(suite, source, "--keep-order", JAXCI_HOST_MEMORY_PER_TEST="200MiB")
    assert len({pid for _, pid, _ in noted(suite)}) == 4


def test_a_rank_may_start_after_another_has_collected(suite):
    late = """
import os, time
while os.environ.get("JAXCI_RANK") == "1" and not os.path.exists("imported-0"):
    time.sleep(0.5)
"""
    suite.write("site/sitecustomize.py", late)
    source = "pathlib.Path(f'imported-{RANK}').touch()\n@two\ndef test_it(): pass"
    _, last = run(suite, source, PYTHONPATH=suite.root / "site")
    assert last["test_it"]["outcome"] == "passed"
    assert len(last["test_it"]["devices"]) == 2


def test_a_hang_shows_the_stack_of_every_rank(suite):
    source = """
def in_first(): time.sleep(3600)
def in_second(): time.sleep(3600)
@two
def test_hangs(): (in_first, in_second)[RANK]()
"""
    results, last = run(suite, source, "--timeout=1", status=3)
    assert last["test_hangs"]["outcome"] == "timed_out"
    first, second = results.log("r_test.py::test_hangs").split("---- rank 1 ----")
    assert "in in_first" in first
    assert "in in_second" in second


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("@two\ndef test_it(): pass\nif RANK == 1: del test_it", "differ in whether or how"),
        ("@two\ndef test_it(): pass\nassert RANK != 1", "rank 1 of 2 failed first"),
        ("@pytest.mark.jaxci_processes(0)\ndef test_it(): pass", "marker that is not valid"),
    ],
)
def test_a_file_that_not_every_rank_can_run_is_an_error(suite, source, said):
    _, last = run(suite, source, status=3)
    assert said in last["r_test.py"]["message"]
    assert "passed" not in [attempt["outcome"] for attempt in last.values()]


def test_too_few_devices_are_never_a_pass(suite):
    source = "@pytest.mark.jaxci_processes(3)\ndef test_it(): pass\ndef test_plain(): pass"
    results, _ = run(suite, source.replace("(3)", "(3, devices=2)"), status=36)
    assert results.outcomes["r_test.py::test_it"] == "not_run"
    assert "It needs 3 processes with 2 devices each" in results.process.stdout
    _, last = run(suite, source, JAXCI_ACCELERATOR_COUNT=1)
    assert last["test_it"]["outcome"] == "skipped"


def test_a_pattern_gives_processes_and_a_hook_still_judges_after_a_known_failure(suite):
    suite.write("jaxci.toml", '[[devices.needs]]\nmatch = "r_test.py"\nprocesses = 2')
    suite.write("golden.txt", "r_test.py::test_good\n")
    hook = """
        def pytest_sessionfinish(session):
            if session.config.pluginmanager.get_plugin("terminalreporter").stats.get("passed"):
                session.exitstatus = 1
    """
    suite.write("conftest.py", hook)
    source = "def test_good(): assert RANK >= 0\ndef test_bad(): assert RANK == 0"
    results, last = run(suite, source, "--expected=golden.txt", "--keep-order", status=3)
    assert (last["test_good"]["outcome"], last["test_bad"]["outcome"]) == ("passed", "failed")
    assert "pytest itself failed a session" in results.process.stdout
