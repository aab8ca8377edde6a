"""A golden list finds its tests again when they are renumbered, moved or upgraded."""

import json

import pytest

from support.workspaces import commit, git

GOLDEN = "--expected=golden.txt"


def by_shapes(shapes, broken="(9,)"):
    return f"""
        import pytest
        @pytest.mark.parametrize("shape", [{shapes}])
        def test_op(shape): assert shape != {broken}
    """


def names(run):
    return {id.partition("::")[2]: standing for id, standing in run.standings().items()}


@pytest.fixture
def listed(suite):
    """A list on which (1,) and (2,) pass, and (9,) is a known failure."""
    suite.write("t/a_test.py", by_shapes("(1,), (2,), (9,)"))
    suite.run("t", GOLDEN, "--update-golden")
    return suite


def test_a_renumbered_case_is_judged_by_its_parameters(listed):
    assert listed.read("golden.txt").splitlines()[1:] == [
        "t/a_test.py::test_op[shape0] @(shape=(1))",
        "t/a_test.py::test_op[shape1] @(shape=(2))",
    ]
    listed.write("t/a_test.py", by_shapes("(9,), (1,), (2,)"))
    run = listed.run("t", GOLDEN)
    assert list(names(run).values()) == ["known_failure", "passing", "passing"]
    assert "2 renumbered or moved" in run.process.stdout

    # Its new number is that of the known failure on the list's day.
    listed.write("t/a_test.py", by_shapes("(9,), (1,), (2,)", broken="(2,)"))
    assert names(listed.run("t", GOLDEN, status=3))["test_op[shape2]"] == "regression"
    assert listed.jaxci("accept").stdout == "t/a_test.py::test_op[shape1] @(shape=(2))\n"
    listed.run("t", GOLDEN, "--update-golden")
    assert listed.read("golden.txt").splitlines()[1:] == [
        "t/a_test.py::test_op[shape0] @(shape=(9))",
        "t/a_test.py::test_op[shape1] @(shape=(1))",
    ]


def test_a_deleted_case_of_the_projects_own_tests_is_a_regression(listed):
    listed.write("t/a_test.py", by_shapes("(2,), (9,)"))
    run = listed.run("t", GOLDEN, status=3)
    assert names(run) == {
        "test_op[shape0]": "passing",
        "test_op[shape1]": "known_failure",
        "test_op[shape0] @(shape=(1))": "regression",
    }


def test_a_test_that_moved_to_another_file_must_still_pass(listed):
    listed.write("t/a_test.py", "def test_other(): pass")
    listed.write("t/b_test.py", by_shapes("(1,), (2,), (9,)", broken="(2,)"))
    assert listed.run("t", GOLDEN, status=3).standings() == {
        "t/a_test.py::test_other": "newly_passing",
        "t/b_test.py::test_op[shape0]": "passing",
        "t/b_test.py::test_op[shape1]": "regression",
        "t/b_test.py::test_op[shape2]": "newly_passing",
    }


def test_shards_follow_a_renumbering_as_one_run_does(listed):
    listed.write("t/a_test.py", by_shapes("(9,), (1,), (2,)", broken="(2,)"))
    for k in (1, 2):
        listed.jaxci.start("suite", "t", GOLDEN, f"--shard={k}/2", f"--logdir=s{k}").communicate()
    merged = json.loads(listed.jaxci("merge", "s1", "s2", "--json", status=3).stdout)
    assert [t["standing"] for t in merged["tests"]] == ["newly_passing", "passing", "regression"]


def test_an_update_upgrades_format_1_and_keeps_its_comments(suite):
    suite.write("t/a_test.py", by_shapes("(1,), (9,)"))
    suite.write("golden.txt", "t/a_test.py::test_op[shape0]  # Why.\n")
    assert names(suite.run("t", GOLDEN))["test_op[shape0]"] == "passing"
    suite.run("t", GOLDEN, "--update-golden")
    header, line = suite.read("golden.txt").splitlines()
    assert header.startswith("# jaxci: format=2")
    assert line == "t/a_test.py::test_op[shape0] @(shape=(1))  # Why."


def release_of_jaxs_tests(suite, name, version, cases, others):
    source = f"""
        import os
        from absl.testing import parameterized
        from jax._src import only_for_test_util
        class T(parameterized.TestCase):
            @parameterized.parameters({cases})
            def test_op(self, function):
                assert function.__name__ not in ("len", os.environ.get("BROKEN"))
            {others}
    """
    suite.write(f"{name}/tests/t_test.py", source)
    suite.write(f"{name}/pyproject.toml", "[tool.pytest.ini_options]")
    suite.write(f"{name}/jax/_src/only_for_test_util.py", "")
    git(suite.root / name, "init", "-q")
    commit(suite.root / name)
    git(suite.root / name, "tag", f"jax-v{version}")
    suite.jaxci.environment["JAXCI_JAX_REMOTE"] = str(suite.root / name)


def test_an_upgrade_tells_regressions_from_removed_and_new_tests(jax_suite, jax_version):
    arguments = ["--jax-tests", "t_test.py", GOLDEN, "--jobs=1"]
    release_of_jaxs_tests(jax_suite, "old", jax_version, "abs, min, len", "def test_old(_): pass")
    jax_suite.run(*arguments, "--update-golden")
    as_if_older = jax_suite.read("golden.txt").replace(f"jax={jax_version}", "jax=0.1.0")
    jax_suite.write("golden.txt", as_if_older)

    release_of_jaxs_tests(jax_suite, "new", jax_version, "len, max, abs", "def test_new(_): 1 / 0")
    run = jax_suite.run(*arguments, status=3, BROKEN="abs")
    assert names(run) == {
        "T::test_new": "known_failure",
        "T::test_op0": "known_failure",
        "T::test_op1": "newly_passing",
        "T::test_op2": "regression",
    }
    removed, new = run.document["removed_upstream"], run.document["new_tests"]
    assert [id.partition("::T::")[2] for id in removed] == ["test_old", "test_op1 @(min)"]
    assert sorted(id.partition("::T::")[2] for id in new) == ["test_new", "test_op1"]
    assert "2 removed upstream, 2 new tests, of which 1 fail" in run.process.stdout

    # Fewer generated cases would also leave tests out, so nothing then counts as removed.
    fewer = jax_suite.run(*arguments, status=3, JAX_NUM_GENERATED_CASES=1)
    assert names(fewer)["T::test_old"] == "regression"

    jax_suite.run(*arguments, "--update-golden")
    header, *lines = jax_suite.read("golden.txt").splitlines()
    assert f"jax={jax_version}" in header
    assert [line.partition("::T::")[2] for line in lines] == ["test_op1 @(max)", "test_op2 @(abs)"]


def test_a_test_that_a_commit_of_a_jax_checkout_loses_is_a_regression(jax_suite, jax_version):
    jax_suite.write("jax/version.py", "")
    jax_suite.write("t_test.py", "def test_kept(): pass")
    for listed, status in ((f"{jax_version}.dev20260101+0123abc", 3), ("0.1.0", 0)):
        lines = f"# jaxci: format=1 jax={listed}\nt_test.py::test_kept\nt_test.py::test_lost\n"
        jax_suite.write("golden.txt", lines)
        jax_suite.run("t_test.py", GOLDEN, status=status)


def test_missing_packages_are_named_once(suite):
    suite.write("t/a_test.py", "import absent_one")
    suite.write("t/b_test.py", "import absent_one")
    suite.write("t/c_test.py", "try: import absent_two\nexcept ImportError: raise OSError('sorry')")
    said = suite.run("t", status=3).process.stdout
    assert "The interpreter lacks absent_one (2 files), absent_two (1 file)." in said
