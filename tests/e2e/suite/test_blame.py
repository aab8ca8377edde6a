"""A test is at fault only if it fails where the machine was sound, and red leads to the cause."""

import os
import re
import shlex
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.device_tools import install_script
from support.plugins import FRAGILE_BACKEND
from support.processes import Jaxci, finish, wait_until
from support.workspaces import Results

KILL_ONCE = "import os\nif os.path.exists('kill'): os.remove('kill'); os.kill(os.getpid(), {})\n"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("place", ["conftest", "import", "test"])
def test_one_kill_from_outside_is_no_tests_fault(suite, place, number):
    kill = KILL_ONCE.format(int(number))
    suite.write("t/conftest.py", kill if place == "conftest" else "")
    test = f"def test_it(): exec({kill!r})"
    suite.write("t/t_test.py", kill + test if place == "import" else test)
    suite.write("kill", "")
    assert suite.run("t", "-j1").standings() == {"t/t_test.py::test_it": "passing"}
    assert not (suite.root / "kill").exists()


COMPUTES = "def test_it(): jax.numpy.arange(4).sum()"


@pytest.mark.parametrize(
    ("fate", "source", "status"),
    [
        ("ok raise", COMPUTES, 36),
        ("ok abort", f"jax.devices()\n{COMPUTES}", 36),
        ("ok raise", "def test_it():\n try: jax.devices()\n except Exception: pytest.skip()", 36),
        ("ok raise ok", COMPUTES, 0),
        ("ok", "jax.config.update('jax_platforms', 'none')\n" + COMPUTES, 3),
    ],
    ids=["raises", "aborts on import", "skips", "only once", "the test's own doing"],
)
def test_a_backend_that_will_not_start_later_is_the_machines_fault(jax_suite, fate, source, status):
    jax_suite.write("site/jax_plugins/ext.py", FRAGILE_BACKEND)
    jax_suite.write("fate", fate)
    jax_suite.write("t_test.py", f"import jax, pytest\n{source}")
    site = jax_suite.root / "site"
    run = jax_suite.run("t_test.py", "--platform=ext", "-j1", status=status, PYTHONPATH=site)
    assert set(run.outcomes.values()) == {{36: "not_run", 0: "passed", 3: "failed"}[status]}
    assert not any(test["flaky"] for test in run.tests.values())


@pytest.mark.parametrize("stopped", ["jaxci", "worker"])
def test_time_spent_stopped_is_no_timeout(suite, stopped):
    waits = "open('started', 'w').close()\n while not os.path.exists('go'): time.sleep(0.01)"
    suite.write("t_test.py", f"import os, time\ndef test_it():\n {waits}")
    process = suite.jaxci.start("suite", "t_test.py", "-j1", "--timeout=3")
    wait_until((suite.root / "started").exists)
    pid = process.pid if stopped == "jaxci" else int(suite.ran()[0][1])
    os.kill(pid, signal.SIGSTOP)
    time.sleep(4)
    suite.write("go", "")
    os.kill(pid, signal.SIGCONT)
    run = Results(suite.results, finish(process))
    assert len(run.tests["t_test.py::test_it"]["attempts"]) == 1


def test_a_test_that_stops_itself_for_good_is_ended(suite):
    suite.write("t_test.py", "import os\ndef test_it(): os.kill(os.getpid(), 19)")
    run = suite.run("t_test.py", "-j1", "--timeout=1", status=3, JAXCI_DEVICE_TIMEOUT=3)
    assert "stayed suspended" in run.last("t_test.py::test_it")["message"]


def test_endless_output_takes_bounded_disk_space(suite):
    flood = """
        import os
        def test_it():
            while os.fstat(1).st_size < 1 << 30: os.write(1, b"x" * 65536)
            assert os.fstat(1).st_blocks * 512 < 1 << 29
    """
    suite.write("t_test.py", flood)
    suite.run("t_test.py", "-j1", JAXCI_MAX_TEST_OUTPUT="1GiB")


def test_junit_is_red_exactly_when_the_run_is_and_has_properties(suite):
    source = "def test_a(record_property): record_property('error', '<1')\ndef test_b(): assert 0"
    suite.write("t_test.py", source)
    for listed, status in (("test_a", 0), ("test_b", 3)):
        suite.write("golden.txt", f"t_test.py::{listed}")
        suite.run("t_test.py", "--expected=golden.txt", "-j1", status=status)
        root = ElementTree.parse(suite.results / "junit.xml").getroot()
        assert (root.get("failures"), root.get("errors")) == (str(status // 3), "0")
        assert root.find(".//property").attrib == {"name": "error", "value": "<1"}


def test_many_tests_that_pass_only_alone_are_the_headline(suite):
    source = """
        import pytest
        def test_0(shared): shared.append(1)
        @pytest.mark.parametrize("n", range(5))
        def test_victim(n, shared): assert not shared
    """
    suite.write("t_test.py", source)
    suite.write("golden.txt", "".join(f"t_test.py::test_victim[{n}]\n" for n in range(5)))
    run = suite.run("t_test.py", "--expected=golden.txt", "-j1")
    assert run.document["headline"].endswith("; 5 tests passed only alone")


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["--timeout=soon"], {}),
        (["--resum"], {}),
        (["--resume", "-k", "test_a"], {}),
        ([], {"JAXCI_ACCELERATOR_COUNT": "many"}),
        ([], {"JAXCI_XLA_COMMIT": "main"}),
    ],
    ids=str,
)
def test_a_refused_run_leaves_no_green_report_and_loses_no_result(suite, arguments, variables):
    suite.write("t_test.py", "def test_a(): pass")
    common = ["suite", "t_test.py", "-j1", "--logdir", "out"]
    suite.jaxci(*common)
    suite.jaxci(*common, *arguments, status=2, **variables)
    assert {path.name for path in (suite.root / "out").glob("[!.]*.*")} == {"events.jsonl"}
    assert "1 test carried over" in suite.jaxci(*common, "--resume").stdout


def test_the_shard_of_a_refused_run_does_not_merge_as_green(suite):
    suite.write("t_test.py", "def test_a(): pass")
    suite.jaxci("suite", "t_test.py", "--logdir=out")
    suite.jaxci("suite", "t_test.py", "--logdir=out", "--jobs=none", status=2)
    assert "A later command" in suite.jaxci("merge", "out", status=2).stdout


def test_a_rerun_has_the_runs_environment_and_leaves_its_results(suite):
    source = (
        "import helper, os\ndef test_a(): pass\ndef test_b(): assert os.environ['MODE'] == 'good'"
    )
    suite.write("t_test.py", source)
    suite.write("site/helper.py", "")
    variables = {"PYTHONPATH": suite.root / "site", "MODE": "hush-hush", "MY_TOKEN": "hunter2"}
    run = suite.run("t_test.py", "-j1", "--", "--assert=plain", status=3, **variables)
    command = re.search(r"rerun: (.*)", run.process.stdout)[1]
    assert "PYTHONPATH=" in command
    assert not any(word in run.text("events.jsonl") for word in ("hush-hush", "hunter2"))

    install_script(suite.root / "bin", "jaxci", f'exec {shlex.join(suite.jaxci.program)} "$@"')
    state = suite.jaxci.environment["XDG_STATE_HOME"]
    bare = ["env", "-i", f"PATH={suite.root}/bin:/usr/bin:/bin", f"XDG_STATE_HOME={state}"]
    Jaxci(suite.root, [*bare, "sh", "-c"])(command, status=3)
    again = Results(suite.results / "rerun")
    assert again.last("t_test.py::test_b")["message"] == "AssertionError"
    assert Results(suite.results).outcomes == run.outcomes
    assert not any("hunter2" in path.read_text() for path in Path(state).rglob("*.json"))


@pytest.mark.parametrize(
    "arguments",
    [["--", "--remote_heder=x-api=hunter2"], ["--", "--tokn", "hunter2"], ["--jobs=TOKEN=hunter2"]],
    ids=str,
)
def test_a_secret_in_a_mistyped_flag_is_not_repeated(suite, arguments):
    process = suite.jaxci("suite", "ordinary_test.py", *arguments, status=2)
    texts = [path.read_text() for path in suite.results.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([*texts, process.stdout, process.stderr])


@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("list.txt", "a\0_test.py::t", "--expected=list.txt"),
        ("list.txt", '"a\\u0000_test.py::t"', "--expected=list.txt"),
        ("list.txt", "\0", "--skip=list.txt"),
        ("jaxci.toml", 'suite.paths = ["a\\u0000"]', "-j1"),
    ],
)
def test_a_nul_in_an_input_is_refused(suite, name, text, option):
    suite.write(name, text)
    said = suite.jaxci("suite", option, status=2).stderr
    assert name in said
    assert "NUL" in said
