import pytest

GOOD = "def test_a(): pass\ndef test_b(): pass\ndef test_known(): assert 0\n"
LIST = "# Ours.\nt_test.py::test_a  # Why.\nt_test.py::test_b\n"


@pytest.fixture
def golden(suite):
    """Runs t/ against a list whose paths start in t/, as vendors' lists of JAX's tests do."""
    suite.write("t/t_test.py", GOOD)
    suite.write("golden.txt", LIST)

    def run(*arguments, **options):
        result = suite.run(*(arguments or ["t"]), "--expected=golden.txt", **options)
        return {id.partition("::")[2] or id: s for id, s in result.standings().items()}

    return run


def test_a_first_list_then_a_clean_rerun(suite):
    arguments = ["ordinary_test.py", "--expected=new/golden.txt"]
    assert "--update-golden" in suite.jaxci("suite", *arguments, status=2).stderr
    suite.run(*arguments, "--update-golden", "--passing=passing.txt", "--failing=failing.txt")
    assert suite.read("new/golden.txt") == suite.read("passing.txt")
    failing = suite.read("failing.txt").splitlines()
    assert (len(failing), sorted(failing)) == (6, failing)
    standings = suite.run(*arguments).document["standings"]
    assert (standings["passing"], standings["known_failure"], standings["regression"]) == (4, 6, 0)


@pytest.mark.parametrize(
    "instead",
    [
        "def test_b(): assert 0",
        "def test_b(): import pytest; pytest.skip()",
        "def test_b(): import os; os.abort()",
        "",
        "def test_b(subtests):\n with subtests.test(): import pytest; pytest.skip()",
    ],
    ids=["failed", "skipped", "crashed", "missing", "every subtest skipped"],
)
def test_a_new_pass_hides_no_regression_and_the_list_stays(suite, golden, instead):
    suite.write("t/t_test.py", f"def test_a(): pass\ndef test_known(): pass\n{instead}")
    expected = {"test_a": "passing", "test_b": "regression", "test_known": "newly_passing"}
    assert golden("t", "--update-golden", status=3) == expected
    assert suite.read("golden.txt") == LIST

    assert suite.jaxci("accept").stdout == "t_test.py::test_b\n"
    golden("t", "--update-golden")
    assert suite.read("golden.txt") == LIST.replace("test_b", "test_known")


def test_a_file_that_no_longer_imports_loses_all_its_tests(suite, golden):
    suite.write("t/t_test.py", "import absent_module")
    expected = {"t/t_test.py": "known_failure", "test_a": "regression", "test_b": "regression"}
    assert golden(status=3) == expected
    assert "its file errored: ModuleNotFoundError" in suite.read("test-artifacts/summary.md")


def test_a_modules_failing_teardown_is_not_cleared_by_a_test_that_does_not_use_it(suite, golden):
    fixture = "import pytest\n@pytest.fixture(scope='module')\ndef f():\n yield\n assert 0\n"
    suite.write("t/t_test.py", fixture + "def test_a(f): pass\ndef test_b(): pass")
    assert golden("t", "--jobs=1", status=3)["test_b"] == "regression"


def test_a_test_that_passes_alone_is_no_regression(suite, golden):
    source = "def test_a(shared): shared.append(1)\ndef test_b(shared): assert not shared"
    suite.write("t/t_test.py", source)
    assert golden("t", "--jobs=1") == {"test_a": "passing", "test_b": "flaky"}
    assert "flaky or order-dependent" in suite.read("test-artifacts/summary.md")


def test_a_list_that_guards_nothing_is_pointed_out(suite, golden):
    suite.write("t/conftest.py", "collect_ignore = ['ignored_test.py']")
    suite.write("t/ignored_test.py", "")
    for text, status, note in (
        ("", 0, "lists no test"),
        ("gone_test.py::t", 2, "this suite's list"),
        (f"{LIST}gone_test.py::t", 3, "has moved or gone"),
        (f"{LIST}ignored_test.py::t", 3, "now ignores its file"),
    ):
        suite.write("golden.txt", text)
        golden(status=status)
        assert note in suite.read("test-artifacts/summary.md")


def test_known_failures_are_not_run_again(suite, golden):
    golden()
    assert suite.names().count("test_known") == 1


@pytest.mark.parametrize(
    "subset", [["t", "-k", "test_a"], ["t/t_test.py::test_a"], ["t/other/t_test.py"]], ids=str
)
def test_a_subset_is_judged_alone(suite, golden, subset):
    suite.write("t/t_test.py", "def test_a(): pass")
    suite.write("t/other/t_test.py", "def test_other(): pass")
    assert len(golden(*subset)) == 1


def test_a_missing_test_is_noticed_by_one_shard_and_by_a_keyword_that_fits_it(suite, golden):
    suite.write("t/t_test.py", "def test_a(): pass")
    assert golden("t", "-k", "not slow", status=3)["test_b"] == "regression"
    shards = [
        suite.jaxci.start("suite", "t", "--expected=golden.txt", f"--shard={k}/2") for k in (1, 2)
    ]
    assert [shard.communicate()[0].count("REGRESSION") for shard in shards] in ([0, 1], [1, 0])


def test_skip_and_known_flaky_lists(suite, golden):
    suite.write(
        "t/t_test.py",
        "def test_a(): import os; os.abort()\ndef test_b(): assert 0\ndef test_c(): pass",
    )
    suite.write("skip.txt", "t_test.py::*_a  # wedges the device")
    suite.write("flaky.txt", "# a race\ntest_b")
    found = golden("t", "--skip=skip.txt", "--flaky=flaky.txt")
    assert found == {"test_a": "skipped", "test_b": "flaky", "test_c": "newly_passing"}
    assert "test_a" not in suite.names()
    assert "wedges the device" in suite.read("test-artifacts/junit.xml")
    assert (
        "Pass rate: 50.0% of the 2 that ran; 1 on the skip list; 1 on the known-flaky list"
        in suite.read("test-artifacts/summary.md")
    )


def test_an_output_list_cannot_overwrite_the_golden_one(suite, golden):
    suite.jaxci("suite", "t", "--expected=golden.txt", "--passing=./golden.txt", status=2)
    assert suite.read("golden.txt") == LIST


def test_triage_ranks_labels_and_marks_what_is_new(suite):
    source = """
        import pytest
        @pytest.mark.parametrize("name", ["sgetrf", "sgetrf", "cgeev"])
        def test_handler(name): raise RuntimeError(f"No FFI handler for lapack_{name}_ffi")
    """
    suite.write("t_test.py", source)
    suite.write("rules.toml", "[[rules]]\nmatch = 'FFI'\nlabel = 'LAPACK'\nlink = 'bug/1'")
    suite.run("t_test.py", status=3)
    assert "NEW" not in suite.jaxci("triage").stdout
    suite.run("t_test.py", "crashing_test.py::test_abort", status=3)
    lines = suite.jaxci("triage", "--rules=rules.toml").stdout.splitlines()
    assert [line.strip() for line in lines if line[:14].strip()[:1].isdigit()] == [
        "4 failures in 2 groups",
        "3  RuntimeError: No FFI handler for <name> [LAPACK] bug/1",
        "2  RuntimeError: No FFI handler for lapack_sgetrf_ffi",
        "1  RuntimeError: No FFI handler for lapack_cgeev_ffi",
        "1  NEW killed by SIGABRT: Check failed: rank == <n> (<n> vs. <n>)",
    ]
    assert "NEW" not in suite.jaxci("triage", "--baseline=test-artifacts").stdout
