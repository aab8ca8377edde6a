"""What was asked for, listed, collected and reported must agree, and so must pytest's status."""

import json
import re
import subprocess
import sys

import pytest

TESTS = """
    import pytest
    def test_a(): pass
    @pytest.mark.slow
    def test_b(): pass
"""
A, B, C = "t/a_test.py::test_a", "t/a_test.py::test_b", "t/sub/c_test.py::test_c"
DROPPING = (
    "def pytest_collection_modifyitems(items): items[:] = [i for i in items if i.name != 'test_b']"
)
OPTION = """
    def pytest_addoption(parser): parser.addoption("--quick", action="store_true")
    def pytest_collection_modifyitems(config, items):
        if config.option.quick: items[:] = [i for i in items if i.name != "test_b"]
    def pytest_ignore_collect(collection_path, config):
        return (config.option.quick and collection_path.name == "sub") or None
"""


@pytest.fixture
def gate(suite):
    suite.write("t/a_test.py", TESTS)
    suite.write("t/sub/c_test.py", "def test_c(): pass")
    suite.write("pytest.ini", "[pytest]\nmarkers = slow")
    suite.write("golden.txt", f"{A}\n{B}\n{C}\n")

    def regressions(*arguments, **options):
        run = suite.run("--expected=golden.txt", "-j1", *arguments, **options)
        return [id for id, standing in run.standings().items() if standing == "regression"]

    return regressions


@pytest.mark.parametrize(
    ("files", "addopts", "missing"),
    [
        ({}, "-k 'not test_b'", B),
        ({}, "--ignore=t/sub", C),
        ({"pytest.ini": "[pytest]\nmarkers = slow\naddopts = -m 'not slow'"}, "", B),
        ({"pytest.ini": "[pytest]\nnorecursedirs = sub"}, "", C),
        ({"t/conftest.py": DROPPING}, "", B),
        ({"t/conftest.py": "collect_ignore = ['sub']"}, "", C),
    ],
    ids=["keyword", "ignore", "addopts", "norecursedirs", "hook", "collect_ignore"],
)
def test_a_hidden_test_is_a_regression_until_it_is_accepted(suite, gate, files, addopts, missing):
    for name, text in files.items():
        suite.write(name, text)
    assert gate("t", status=3, PYTEST_ADDOPTS=addopts) == [missing]
    assert "jaxci accept" in suite.read("test-artifacts/summary.md")
    assert suite.jaxci("accept").stdout == f"{missing}\n"
    assert gate("t", PYTEST_ADDOPTS=addopts) == []


def test_a_waiver_lets_hidden_tests_go_and_the_report_says_so(suite, gate):
    assert gate("t", PYTEST_ADDOPTS="-k test_a --ignore=t/sub", JAXCI_ALLOW="hidden-tests") == []
    summary = suite.read("test-artifacts/summary.md")
    assert summary.count("Not judged: 1 hidden test") == 2
    assert "not checked: hidden-tests" in summary


@pytest.mark.parametrize(
    ("old", "new", "file"),
    [
        ("t/sub/c_test.py", "t/sub/d_test.py", "t/sub/d_test.py"),
        ("t/sub", "t/other", "t/other/c_test.py"),
    ],
)
def test_a_file_that_has_moved_within_the_run_is_judged_there(suite, gate, old, new, file):
    (suite.root / old).rename(suite.root / new)
    suite.write(file, "def test_c(): assert False")
    assert gate("t", status=3) == [f"{file}::test_c"]
    suite.write(file, "def test_c(): pass")
    assert gate("t", "--update-golden") == []
    assert f"{file}::test_c" in suite.read("golden.txt")
    assert C not in suite.read("golden.txt")


@pytest.mark.parametrize("move", [("t/sub/c_test.py", "t/sub/c.py"), ("t/sub", "elsewhere")])
def test_a_file_that_has_left_the_run_is_a_regression_where_it_was_asked_for(suite, gate, move):
    (suite.root / move[0]).rename(suite.root / move[1])
    assert gate("t/a_test.py") == []
    assert gate("t", "--update-golden", status=3) == [C]
    assert suite.jaxci("accept").stdout == f"{C}\n"


@pytest.mark.parametrize(
    "typed",
    [
        ["t", "-m", "not slow"],
        ["t", "--", f"--deselect={B}", "--ignore=t/sub"],
        ["t", "--", "--ignore-glob=*/c_*"],
        ["t", "--", "--quick"],
        [A],
    ],
    ids=str,
)
def test_the_command_line_narrows_the_list(suite, gate, typed):
    suite.write("conftest.py", OPTION)
    assert gate(*typed) == []


def test_the_command_line_excuses_only_what_it_leaves_out_itself(suite, gate):
    suite.write("conftest.py", OPTION)
    assert gate("t", status=3, PYTEST_ADDOPTS="--quick") == [B, C]
    assert gate("t", "-k", "not test_c", "--", "-v", status=3, PYTEST_ADDOPTS="--quick") == [B]


def test_paths_from_the_configuration_do_not_narrow_the_list(suite, gate):
    suite.write("jaxci.toml", "suite.paths = ['t/sub']")
    assert gate(status=3) == [A, B]


def test_a_node_id_that_is_asked_for_and_hidden_is_not_run(suite, gate):
    run = suite.run(A, B, status=3, PYTEST_ADDOPTS="-m 'not slow'")
    assert run.outcomes == {A: "passed", B: "not_run"}
    unasked = suite.run("t", PYTEST_ADDOPTS="-m 'not slow'")
    assert unasked.document["evidence"]["deselected"] == 1


def test_a_run_without_a_pass_is_not_green_whatever_its_lists_say(suite):
    suite.write("t_test.py", "def test_a(): assert 0")
    suite.write("golden.txt", "")
    suite.write("flaky.txt", "test_a")
    for option in ("--expected=golden.txt", "--flaky=flaky.txt"):
        run = suite.run("t_test.py", option, status=4)
        assert run.document["headline"].startswith("NOTHING PASSED")
        assert "<error" in run.text("junit.xml")


def test_a_shard_without_a_pass_is_green_only_if_another_must_have_one(suite):
    suite.write(
        "t_test.py", "import os\ndef test_a(): assert os.environ['A']\ndef test_b(): assert 0"
    )
    suite.write(
        "d.json", '{"format": 1, "seconds": {"t_test.py::test_a": 2, "t_test.py::test_b": 1}}'
    )

    def statuses(listed, **variables):
        suite.write("golden.txt", listed)
        common = ["t_test.py", "--expected=golden.txt", "--durations=d.json", "-j1"]
        shards = [
            suite.jaxci.start("suite", *common, f"--shard={k}/3", f"--logdir=s{k}", **variables)
            for k in (1, 2, 3)
        ]
        [shard.communicate() for shard in shards]
        merge = suite.jaxci.start("merge", "s1", "s2", "s3")
        merge.communicate()
        return [process.returncode for process in (*shards, merge)]

    assert statuses("t_test.py::test_a", A=1) == [0, 0, 0, 0]
    assert statuses("", A="") == [4, 4, 0, 4]


@pytest.mark.parametrize("resumed", ["", "pytest.skip('', allow_module_level=True)"])
def test_resume_keeps_a_files_failure(suite, resumed):
    source = f"import os, pytest\nassert os.path.exists('mended')\n{resumed}\ndef test_a(): pass"
    suite.write("t/a_test.py", source)
    suite.write("t/b_test.py", "def test_b(): pass")
    suite.run("t", status=3)
    suite.write("mended", "")
    assert suite.run("t", "--resume", status=3).outcomes["t/a_test.py"] == "errored"


def test_resume_refuses_when_a_failed_test_is_no_longer_collected(suite):
    source = (
        "import os\ndef test_a(): pass\nif not os.path.exists('hide'):\n def test_b(): assert 0"
    )
    suite.write("t_test.py", source)
    suite.run("t_test.py", status=3)
    suite.write("hide", "")
    assert "other tests" in suite.jaxci("suite", "t_test.py", "--resume", status=2).stderr
    (suite.root / "hide").unlink()
    assert suite.run("t_test.py", "--resume", status=3).outcomes["t_test.py::test_b"] == "failed"


def test_a_set_gives_every_worker_the_same_parameters(suite):
    source = """
        import pytest
        @pytest.mark.parametrize("op", list({f"op{n}" for n in range(12)}), ids=range(12))
        def test_op(op): open(f"{op}.ran", "w").close()
    """
    suite.write("t_test.py", source)
    run = suite.run("t_test.py", "-j3", PYTHONHASHSEED="random")
    assert len(list(suite.root.glob("*.ran"))) == 12
    assert run.document["context"]["software"]["hash_seed"] == "0"


_ROTATED = """
import numpy, os, pytest
with open("imports", "a") as file: turn = file.write("x") and file.tell()
class Op:
    def __init__(self, n): self.n = n
def closing_over(n): return lambda: n
"""


@pytest.mark.parametrize(
    "tests",
    [
        "@pytest.mark.parametrize('op', [Op(turn), Op(0)])\ndef test_op(op): pass",
        "@pytest.mark.parametrize('op', [closing_over(turn)])\ndef test_op(op): pass",
        "def make(n):\n def test(): assert n\n return test\ntest_0 = make(turn)",
        "@pytest.mark.parametrize('x', list(numpy.roll(numpy.eye(9), turn, 0)[:3]))\n"
        "def test_op(x): pass",
        "def test_op(): pass\nif turn > 1:\n def test_more(): pass",
    ],
    ids=["object", "function", "closure", "arrays", "more tests"],
)
def test_an_id_that_means_something_else_in_another_process_is_refused(suite, tests):
    suite.write("t_test.py", _ROTATED + tests)
    said = suite.run("t_test.py", "-j1", "--isolate", status=2).process.stdout
    assert re.search(r"t_test.py::test_\w+\S* .* in another", said)
    suite.run("t_test.py", "-j1", "--isolate", JAXCI_ALLOW="varying-parameters")


def test_addresses_random_arrays_and_the_order_of_imports_are_no_variation(suite):
    suite.write("t/helper.py", "import random\nshared = random.Random(0)")
    for name in "abc":
        source = """
            import numpy, os, pytest
            from unittest import mock
            from helper import shared
            THINGS = [object(), lambda: 0, mock.Mock(), os.environ["TEST_TMPDIR"], shared.random()]
            THINGS[0] = THINGS[0], numpy.random.rand(3)
            @pytest.mark.parametrize("thing", THINGS, ids=range(5))
            def test_it(thing): pass
        """
        suite.write(f"t/{name}_test.py", source)
    assert suite.run("t", "-j2", "--isolate", "-k", "4").document["counts"]["passed"] == 3
    assert suite.run("t", "-j3").document["counts"]["passed"] == 15


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_sessionfinish(session): session.exitstatus = 1",
        "def pytest_runtest_teardown(item): item.session.shouldfail = 'it leaked'",
        "def pytest_runtest_teardown(item): item.session.testsfailed += 1",
        "def pytest_terminal_summary(terminalreporter):\n"
        " if terminalreporter.stats.get('skipped'): terminalreporter._session.exitstatus = 1",
        "import atexit, os; atexit.register(os.abort)",
    ],
    ids=["exitstatus", "shouldfail", "testsfailed", "no skips", "crash at exit"],
)
def test_a_session_that_pytest_would_fail_fails_the_run(suite, conftest):
    suite.write("t/conftest.py", conftest)
    suite.write("t/t_test.py", "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()")
    plain = [sys.executable, "-m", "pytest", "t", "-p", "no:cacheprovider"]
    assert subprocess.run(plain, cwd=suite.root, capture_output=True).returncode
    assert "pytest itself failed" in suite.run("t", status=3).text("junit.xml")
    suite.run("t", "--resume", status=3)
    suite.run("t", "-j1", JAXCI_ALLOW="session-failure")


def test_a_hook_blames_neither_known_failures_nor_idle_workers(suite):
    hook = """
        def pytest_sessionfinish(session):
            stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
            if stats.get("failed") or not stats.get("passed"): session.exitstatus = 1
    """
    suite.write("t/conftest.py", hook)
    suite.write("t/t_test.py", "def test_a(): pass\ndef test_b(): assert 0")
    suite.write("golden.txt", "t_test.py::test_a")
    suite.run("t", "--expected=golden.txt", "-j2", "--keep-order")


@pytest.mark.parametrize(
    ("condition", "status"),
    [("True", 3), ("stats.get('skipped')", 3), ("not stats.get('passed')", 0)],
)
def test_a_known_crash_does_not_silence_a_hook(suite, condition, status):
    hook = f"""
        def pytest_sessionfinish(session):
            stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
            if {condition}: session.exitstatus = 1
    """
    source = """
        import os, pytest
        def test_a(): pass
        def test_b(): pytest.skip()
        def test_c(): os.abort()
    """
    suite.write("t/conftest.py", hook)
    suite.write("t/t_test.py", source)
    suite.write("golden.txt", "t_test.py::test_a")
    arguments = ["t", "--expected=golden.txt", "-j1", "--keep-order"]
    suite.run(*arguments, status=status, PYTEST_ADDOPTS="-rA --durations=0")
    suite.run(*arguments, "--resume", status=status, PYTEST_ADDOPTS="-rA --durations=0")
    suite.run(*arguments, JAXCI_ALLOW="session-failure")


def test_a_coverage_gate_judges_the_data_of_all_workers(suite):
    suite.write("lib.py", "def left():\n return 1\ndef right():\n return 2")
    suite.write(
        "t/left_test.py", "import lib, os\ndef test_it(): lib.left()\ndef test_dies(): os.abort()"
    )
    suite.write("t/right_test.py", "import lib\ndef test_it(): lib.right()")
    suite.write("golden.txt", "left_test.py::test_it")
    options = "-p pytest_cov -p xdist -n 2 --cov=lib --cov-fail-under=100 --cov-report=json"
    suite.write("pytest.ini", f"[pytest]\naddopts = {options}")
    for again in ([], ["--resume"]):
        suite.run("t", "--expected=golden.txt", "-j2", *again)
        assert json.loads(suite.read("coverage.json"))["totals"]["percent_covered"] == 100
    assert "75.00%" in suite.run("t/right_test.py", status=3).process.stdout
    assert "one shard cannot" in suite.run("t", "--shard=1/2", status=2).process.stdout
