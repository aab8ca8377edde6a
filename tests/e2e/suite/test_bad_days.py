"""Floods of output, odd paths, full disks and kills."""

import random
import resource
import signal
import sys
import time
from xml.etree import ElementTree

from jaxci.results.golden import read_list
from support.processes import wait_until

_MANY = """
    import os, pytest
    @pytest.mark.parametrize("n", range(int(os.environ["COUNT"])))
    def test_it(n): open("started", "w").close()
"""


def limit(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


def test_a_gigabyte_of_binary_output_fits_in_a_third_of_that(suite):
    suite.write(
        "t_test.py",
        """
        import os
        def test_flood():
            for _ in range(1024):
                os.write(1, bytes(range(256)) * 4096)
            raise ValueError("\\0\\ud800" + "é" * 5_000_000)
        """,
    )
    run = suite.run("t_test.py", status=3, **limit(resource.RLIMIT_DATA, 340 << 20))
    assert run.outcomes == {"t_test.py::test_flood": "failed"}
    assert "jaxci left out" in run.log("t_test.py::test_flood")
    assert ElementTree.parse(suite.results / "junit.xml").find(".//failure") is not None
    assert max(path.stat().st_size for path in suite.results.rglob("*")) < 4 << 20


def test_a_write_to_a_stale_descriptor_costs_only_its_test(suite):
    suite.write(
        "t_test.py",
        """
        import os
        def test_stray():
            for fd in range(3, 50):
                if os.path.exists(path := f"/proc/self/fd/{fd}") and "socket" in os.readlink(path):
                    os.write(fd, b"a plugin's log line\\n")
        def test_after(): pass
        """,
    )
    run = suite.run("t_test.py", status=3)
    assert run.outcomes == {"t_test.py::test_stray": "crashed", "t_test.py::test_after": "passed"}
    assert "file descriptor" in run.log("t_test.py::test_stray")


def test_such_a_write_while_a_worker_starts_does_not_hang_the_run(suite):
    suite.write(
        "site/sitecustomize.py",
        """
        import os
        for fd in range(3, 50) if os.path.exists("armed") else ():
            if os.path.exists(path := f"/proc/self/fd/{fd}") and "socket" in os.readlink(path):
                os.write(fd, b"a plugin's log line\\n")
        """,
    )
    suite.write(
        "t_test.py",
        """
        import os
        def test_crash(): open("armed", "w").close(); os.abort()
        def test_after(): pass
        """,
    )
    run = suite.run("t_test.py", "--jobs=1", status=36, PYTHONPATH=suite.root / "site")
    assert run.outcomes == {"t_test.py::test_crash": "crashed", "t_test.py::test_after": "not_run"}
    assert "could not start (wrote to a file descriptor" in suite.read("test-artifacts/summary.md")


def test_paths_with_spaces_and_letters_work_and_rerun(suite):
    suite.write("mes tests/é_test.py", "def test_é(): pass\ndef test_no(): assert 0")
    arguments = ["--expected=lïst 1.txt", "--update-golden", "--results-dir=ré sults"]
    suite.jaxci("suite", "mes tests", *arguments, JAXCI_CACHE_DIR=suite.root / "ca ché", LC_ALL="C")
    assert "mes tests/é_test.py::test_é" in suite.read("lïst 1.txt")
    said = suite.jaxci("triage", "--logdir=ré sults").stdout
    assert "'--results-dir=ré sults/rerun' 'mes tests/é_test.py::test_no'" in said


def test_a_full_disk_leaves_the_golden_list_and_a_run_that_resumes(suite):
    suite.write("t_test.py", _MANY)
    golden = "".join(f"# Reason {number}.\n" for number in range(20_000))
    suite.write("golden.txt", golden)
    arguments = ["t_test.py", "--expected=golden.txt", "--update-golden", "--resume"]
    # Python does not notice a short write, and would leave broken bytecode for everyone.
    suite.jaxci.program = (sys.executable, "-B", *suite.jaxci.program[1:])
    for size in (10_000, 30_000, 200_000):  # These stop the cache, the events and the list.
        full = limit(resource.RLIMIT_FSIZE, size)
        assert "space" in suite.jaxci("suite", *arguments, COUNT=200, status=36, **full).stderr
        assert suite.read("golden.txt") == golden
    assert not list(suite.root.rglob("*.partial"))
    assert len(suite.run(*arguments, COUNT=200).outcomes) == 200
    assert len(read_list(suite.root / "golden.txt").entries) == 200


def test_a_kill_at_any_moment_leaves_the_old_list_or_the_new(suite):
    suite.write("t_test.py", _MANY)
    arguments, chance = ["t_test.py", "--expected=golden.txt", "--update-golden"], random.Random(0)
    suite.run(*arguments, COUNT=1)
    for _ in range(5):
        (suite.root / "started").unlink()
        with suite.jaxci.start("suite", *arguments, COUNT=100) as process:
            wait_until((suite.root / "started").exists)
            time.sleep(chance.uniform(0, 0.6))
            process.send_signal(signal.SIGKILL)
        assert len(read_list(suite.root / "golden.txt").entries) in (1, 100)
        suite.jaxci("report")
    assert len(suite.run(*arguments, COUNT=100).outcomes) == 100


def test_a_worker_that_grows_too_large_still_reports_its_fixtures_failure(suite):
    test = """
        import pytest
        @pytest.fixture(scope="module", autouse=True)
        def leaky():
            yield
            assert not "leak"
        def test_a(): pass
        def test_b(): pass
    """
    suite.write("t_test.py", test)
    run = suite.run("t_test.py", "-j1", status=3, JAXCI_HOST_MEMORY_PER_TEST="10MiB")
    assert set(run.outcomes.values()) == {"errored"}
