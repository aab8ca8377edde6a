import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import junitparser
import pytest

from support import FIXTURES
from support.device_tools import L4, install_nvidia_smi
from support.processes import finish, is_running, running_with, wait_until
from support.workspaces import Results, commit, git

MANY = """
    import pytest
    @pytest.mark.parametrize("n", range(12))
    def test_many(n, shared): pass
"""
GATED = """
    import os, time, pytest
    @pytest.mark.parametrize("n", range(4))
    def test_gated(n):
        while n == 2 and not os.path.exists("gate"):
            open("waiting", "w").close()
            time.sleep(0.02)
"""


def short(run):
    return {id.partition("::")[2] or id: outcome for id, outcome in run.outcomes.items()}


def test_outcomes_are_those_of_plain_pytest(suite):
    command = [sys.executable, "-m", "pytest", "ordinary_test.py", "--junitxml=plain.xml"]
    subprocess.run(command, cwd=suite.root, capture_output=True)
    (plain,) = junitparser.JUnitXml.fromfile(str(suite.root / "plain.xml"))
    words = {"Failure": "failed", "Error": "errored", "Skipped": "skipped"}
    expected = {c.name: words[type(c.result[0]).__name__] if c.result else "passed" for c in plain}
    run = suite.run("ordinary_test.py", status=3)
    assert {k.removeprefix("Unit::"): v for k, v in short(run).items()} == expected
    assert len(expected) == 12
    assert "what it printed" in run.log("ordinary_test.py::test_fail")


def test_each_crash_is_blamed_on_its_test_and_only_a_kill_is_tried_again(suite):
    run = suite.run("crashing_test.py", "--jobs=1", status=3)
    assert sorted(suite.names()) == sorted([*short(run), "test_killed"])
    assert {name: run.last(f"crashing_test.py::{name}").get("message") for name in short(run)} == {
        "test_before": None,
        "test_segfault": "killed by SIGSEGV",
        "test_abort": "killed by SIGABRT",
        "test_between": None,
        "test_exit_0": "exited with status 0",
        "test_killed": "killed by SIGKILL, as when the host runs out of memory",
        "test_after": None,
    }
    assert list(short(run).values()).count("crashed") == 4
    assert "in test_segfault" in run.log("crashing_test.py::test_segfault")
    assert "earlier test's output" not in run.log("crashing_test.py::test_segfault")
    assert "Check failed: rank == 2" in run.log("crashing_test.py::test_abort")


def test_hangs_in_native_code_in_collection_and_at_exit_are_ended(suite):
    suite.write("stuck_test.py", "import time; time.sleep(600)")
    run = suite.run(
        "hanging_test.py", "stuck_test.py", "--timeout=2", status=3, JAXCI_DEVICE_TIMEOUT=5
    )
    assert short(run) == {
        "test_native_hang": "timed_out",
        "test_hang_at_exit": "passed",
        "stuck_test.py": "timed_out",
    }
    assert "in test_native_hang" in run.log("hanging_test.py::test_native_hang")
    assert 'stuck_test.py", line 1' in run.log("stuck_test.py")
    assert "failed a session outside any test (stopped after 2 s)" in run.process.stdout
    assert not running_with(f"{suite.root}/hanging_test.py child")


def test_a_file_that_cannot_be_collected_hides_no_other(suite):
    suite.write("t/a_test.py", "import absent_module")
    suite.write("t/b_test.py", "import os; os.abort()")
    suite.write("t/c_test.py", "import pytest; pytest.skip('not here', allow_module_level=True)")
    suite.write("t/broken/conftest.py", "raise RuntimeError('a bad conftest')")
    suite.write("t/broken/d_test.py", "def test_d(): pass")
    for folder in ("one", "two"):  # pytest refuses the second of one name in a process.
        suite.write(f"t/{folder}/same_test.py", "def test_same(shared): pass")
    run = suite.run("t", "--jobs=1", status=3)
    assert run.outcomes == {
        "t/a_test.py": "errored",
        "t/b_test.py": "crashed",
        "t/c_test.py": "skipped",
        "t/broken": "errored",
        "t/one/same_test.py::test_same": "passed",
        "t/two/same_test.py::test_same": "passed",
    }
    assert "No module named 'absent_module'" in run.last("t/a_test.py")["message"]


def test_one_worker_serves_many_files_and_keeps_their_fixtures(suite):
    suite.write("t/conftest.py", "import pytest\n@pytest.fixture\ndef inner(): pass")
    for name in "abc":
        suite.write(
            f"t/{name}_test.py",
            """
            import pytest
            @pytest.fixture(scope="module")
            def once(shared):
                shared.append(__name__)
            @pytest.mark.parametrize("n", range(3))
            def test_it(n, once, inner, shared):
                assert shared == ["a_test", "b_test", "c_test"][: len(shared)]
            """,
        )
    assert suite.run("t", "--jobs=1").document["counts"]["passed"] == 9
    assert len({pid for _, pid, _ in suite.ran()}) == 1


def test_a_failing_session_teardown_is_an_error(suite):
    source = "import pytest\n@pytest.fixture(scope='session')\ndef f():\n yield\n raise OSError\n"
    suite.write("t_test.py", source + "def test_it(f): pass")
    assert short(suite.run("t_test.py", status=3)) == {"test_it": "errored"}


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["-k", "test_pass and not plain"], 3),
        (["-m", "xfail", "-k", "not strict", "--", "ordinary_test.py::test_skip"], 1),
        (["--", "--deselect=ordinary_test.py::test_pass[plain]", "-k", "test_pass"], 3),
    ],
)
def test_selection(suite, arguments, count):
    process = suite.jaxci.start("suite", "ordinary_test.py", *arguments)
    process.communicate()
    assert len(Results(suite.results).tests) == count


def test_a_printed_rerun_command_runs_just_that_test(suite):
    output = suite.run("ordinary_test.py", "-k", "fail or pass", status=3).process.stdout
    words = shlex.split(re.search(r"rerun: (.*test_fail.*)", output)[1])
    suite.ran()
    suite.jaxci(*words[words.index("suite") :], status=3)
    assert suite.names() == ["test_fail"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent_test.py"], 2, "not found: absent_test.py"),
        (["ordinary_test.py::test_absent"], 2, "not found"),
        (["ordinary_test.py", "--", "--no-such-flag"], 2, "unrecognized arguments"),
        (["ordinary_test.py", "-k", "a and"], 2, "Wrong expression"),
        (["ordinary_test.py", "--python=/bin/true"], 2, "is not Python 3.10 or later"),
        (["ordinary_test.py", "--shard=3/2"], 2, "K from 1 to N"),
        (["ordinary_test.py", "--", "--collect-only"], 2, "plain pytest"),
        (["ordinary_test.py", "-k", "nothing_matches"], 4, "NOTHING RAN"),
        (["ordinary_test.py::test_skip"], 4, "NOTHING RAN"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_run_that_tests_nothing_is_never_green(suite, arguments, status, message):
    result = suite.jaxci("suite", *arguments, status=status)
    assert message in result.stdout + result.stderr


def test_the_projects_own_xdist_and_maxfail_options_are_taken_over(suite):
    suite.write("pytest.ini", "[pytest]\naddopts = -p xdist -n 2 -x")
    run = suite.run("ordinary_test.py", "--jobs=1", status=3)
    assert (run.document["counts"]["failed"], run.document["counts"]["not_run"]) == (1, 7)


def test_multi_device_tests_run_last_with_all_devices(suite):
    suite.write(
        "a_test.py",
        """
        import os, pytest
        @pytest.mark.multiaccelerator
        @pytest.mark.parametrize("n", [os.environ["JAXCI_ACCELERATOR_COUNT"]])
        def test_multi(n): pass
        def test_single(): pass
        """,
    )
    suite.write(
        "b_test.py",
        """
        import os, pytest
        pytestmark = pytest.mark.multiaccelerator
        if os.environ["JAXCI_ACCELERATOR_COUNT"] == "1":
            pytest.skip("one device", allow_module_level=True)
        def test_whole_file(): pass
        """,
    )
    expected = ["test_single", "test_multi[4]", "test_whole_file"]
    assert short(suite.run("a_test.py", "b_test.py", "-j1")) == dict.fromkeys(expected, "passed")
    ran = [(name, devices.count("sim-")) for name, _, devices in suite.ran()]
    assert ran == list(zip(expected, [1, 4, 4], strict=True))


def test_shards_cover_the_suite_once_and_isolate_gives_each_test_a_process(suite):
    suite.write("many_test.py", MANY)
    parts = [set(suite.run("many_test.py", f"--shard={k}/2", "--isolate").tests) for k in (1, 2)]
    assert len(parts[0] | parts[1]) == len(parts[0]) + len(parts[1]) == 12
    assert len({pid for _, pid, _ in suite.ran()}) == 12


def test_the_longest_tests_of_the_last_run_go_first(suite):
    source = "import time, pytest\n@pytest.mark.parametrize('s', [0, 0.3, 1.5])\n"
    suite.write("t_test.py", source + "def test_it(s): time.sleep(s)")
    for _ in range(2):
        suite.run("t_test.py", "--jobs=1")
    assert suite.names()[3:] == ["test_it[1.5]", "test_it[0.3]", "test_it[0]"]
    suite.run("t_test.py", "--jobs=2", "--keep-order")
    assert suite.names() == ["test_it[0]", "test_it[0.3]", "test_it[1.5]"]


def test_resume_refuses_after_a_change_to_a_conftest_or_a_tracked_file(suite):
    suite.write("many_test.py", MANY)
    suite.write("library.py", "")
    git(suite.root, "init", "-q")
    commit(suite.root)
    suite.run("many_test.py")
    assert "12 tests carried over" in suite.run("many_test.py", "--resume").process.stdout
    suite.write("library.py", "changed = True")
    assert "other arguments" in suite.jaxci("suite", "many_test.py", "--resume", status=2).stderr
    shutil.rmtree(suite.root / ".git")
    suite.run("many_test.py")
    suite.write("conftest.py", suite.read("conftest.py") + "changed = True")
    assert "other arguments" in suite.jaxci("suite", "many_test.py", "--resume", status=2).stderr


def test_a_worker_that_has_grown_too_large_is_replaced(suite):
    suite.write(
        "t_test.py",
        """
        def test_small(): pass
        def test_leak(shared): shared.append(b"x" * (300 << 20))
        def test_next(shared): assert not shared
        """,
    )
    suite.run("t_test.py", "--jobs=1", JAXCI_HOST_MEMORY_PER_TEST="250MiB")
    small, leak, following = (pid for _, pid, _ in suite.ran())
    assert small == leak != following


def test_running_out_of_device_memory_is_tried_again_on_a_whole_device(suite):
    suite.write(
        "t_test.py",
        """
        import os
        def test_hungry():
            if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false":
                raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        """,
    )
    assert suite.run("t_test.py").tests["t_test.py::test_hungry"]["contention"]


def test_a_broken_device_ends_in_not_run_and_no_wall_of_failures(suite):
    suite.write("jaxci.toml", "devices.probe = ['test', '!', '-e', 'broken']")
    source = "import os\ndef test_a():\n open('broken', 'w').close()\n os.abort()\n"
    suite.write("t_test.py", source + "def test_b(): pass")
    run = suite.run("t_test.py", "--jobs=1", status=36, JAXCI_ACCELERATOR_COUNT=1)
    assert short(run) == {"test_a": "crashed", "test_b": "not_run"}
    assert "sim-0 (simulated) failed its health probe" in run.process.stdout


def test_workers_beyond_the_free_leases_do_not_stall_the_run(suite):
    suite.write("many_test.py", MANY)
    holder = suite.jaxci.start("exec", "--memory=14GiB", "sh", "-c", "echo; cat")
    holder.stdout.readline()
    run = suite.run("many_test.py", "--jobs=3", JAXCI_ACCELERATOR_COUNT=1)
    assert run.document["counts"]["passed"] == 12


def start_gated(suite):
    suite.write("t_test.py", GATED)
    process = suite.jaxci.start("suite", "t_test.py", "--jobs=1")
    wait_until((suite.root / "waiting").exists)
    return process, int(suite.ran()[-1][1])


def test_after_kill_9_no_worker_is_left_and_resume_runs_only_the_rest(suite):
    process, worker = start_gated(suite)
    wait_until(lambda: suite.read("test-artifacts/events.jsonl").count("attempt_finished") == 2)
    process.kill()
    wait_until(lambda: not is_running(worker), seconds=30)
    with (suite.results / "events.jsonl").open("a") as events:
        events.write('{"type":"attempt_fini')
    suite.write("gate", "")
    assert (
        "leave out --resume"
        in suite.jaxci("suite", "t_test.py", "-k1", "--resume", status=2).stderr
    )
    assert suite.run("t_test.py", "--resume", "-j1").document["counts"]["passed"] == 4
    assert suite.names() == ["test_gated[2]", "test_gated[3]"]


def test_resume_never_mixes_in_the_results_of_a_bazel_run(suite):
    shutil.copytree(FIXTURES / "formats/results-1-test", suite.results)
    suite.write(suite.results / ".jaxci-files", "events.jsonl\n")
    suite.write("many_test.py", MANY)
    assert len(suite.run("many_test.py", "--resume").tests) == 12


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_what_finished(suite, number):
    process, worker = start_gated(suite)
    wait_until(lambda: suite.read("test-artifacts/events.jsonl").count("attempt_finished") == 2)
    os.killpg(process.pid, number)
    run = Results(suite.results, finish(process, 8))
    assert list(run.outcomes.values()) == ["passed", "passed", "not_run", "not_run"]
    assert not is_running(worker)


def test_a_gpu_machine_without_jax_runs_nothing(suite):
    path = install_nvidia_smi(suite.root / "bin", [L4])
    result = suite.jaxci("suite", "ordinary_test.py", status=36, PATH=path, JAXCI_ACCELERATOR=None)
    assert "has no jax, so it cannot use cuda" in result.stderr
