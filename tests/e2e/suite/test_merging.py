import json

import pytest

from jaxci.suite.sharding import Sharding
from support import FIXTURES
from support.workspaces import Results, commit, git

TESTS = """
    import os, pytest

    @pytest.mark.parametrize("n", range(int(os.environ.get("COUNT", 12))))
    def test_it(n):
        assert str(n) != os.environ.get("BROKEN"), "it broke"
"""


@pytest.fixture
def sharded(suite):
    suite.write("t_test.py", TESTS)
    suite.write("golden.txt", "".join(f"t_test.py::test_it[{n}]\n" for n in range(11)))

    def run(shard, *arguments, name=None, **options):
        directory = name or f"shard{shard[0]}"
        words = ["t_test.py", "--expected=golden.txt", f"--shard={shard}", f"--logdir={directory}"]
        suite.jaxci.start("suite", *words, "--jobs=1", *arguments, **options).communicate()
        return directory

    return run


def test_the_merged_run_is_judged_and_triaged_as_one(suite, sharded):
    shards = [sharded(f"{k}/2", BROKEN=5) for k in (1, 2)]
    suite.jaxci("merge", *shards, "--expected=golden.txt", "--update-golden", status=3)
    merged = Results(suite.results)
    assert len(merged.tests) == 12
    assert merged.standings()["t_test.py::test_it[5]"] == "regression"
    assert "it broke" in merged.log("t_test.py::test_it[5]")
    assert "it broke" in suite.jaxci("triage").stdout
    assert "[11]" not in suite.read("golden.txt")
    suite.jaxci("accept")
    shards = [sharded(f"{k}/2", BROKEN=5) for k in (1, 2)]
    suite.jaxci("merge", *shards, "--expected=golden.txt", "--update-golden", "--write-durations=d")
    assert "[11]" in suite.read("golden.txt")
    assert json.loads(suite.read("d"))["format"] == 1


def test_durations_balance_the_shards(suite, sharded):
    seconds = {f"t_test.py::test_it[{n}]": 100 if n == 3 else 1 for n in range(12)}
    suite.write("d.json", json.dumps({"format": 1, "seconds": seconds}))
    shards = [sharded(f"{k}/2", "--durations=d.json") for k in (1, 2)]
    assert list(Results(suite.root / shards[0]).tests) == ["t_test.py::test_it[3]"]
    suite.jaxci("merge", *shards)
    assert (
        "differ in their durations"
        in suite.jaxci("merge", shards[0], sharded("2/2"), status=2).stderr
    )


def test_shards_that_are_not_exactly_one_run_are_refused(suite, sharded):
    def refusal(*directories):
        said = suite.jaxci("merge", *directories, status=2).stderr
        assert not (suite.results / "results.json").exists()
        return said

    git(suite.root, "init", "-q")
    suite.write(".gitignore", "/*\n!/*.py\n")
    commit(suite.root)
    first, second = sharded("1/2"), sharded("2/2")
    suite.jaxci("merge", first, second)
    suite.write("other.txt", "t_test.py::test_it[99]")
    assert "is not the golden list" in refusal(first, second, "--expected=other.txt")
    assert "Shard 2/2 is missing" in refusal(first)
    assert "more than once" in refusal(first, first, second)
    assert "number of shards" in refusal(first, sharded("2/3", name="other"))
    assert "collected different tests" in refusal(first, sharded("2/2", name="other", COUNT=13))
    assert "pytest arguments" in refusal(first, sharded("2/2", "-k", "1", name="other"))
    events = suite.root / second / "events.jsonl"
    events.write_text("".join(events.read_text().splitlines(keepends=True)[:-1]))
    assert "did not finish" in refusal(first, second)
    suite.write("note.py", "")
    commit(suite.root)
    assert "differ in their commit" in refusal(first, sharded("2/2"))


def test_durations_of_format_1_open():
    first = Sharding((1, 2), FIXTURES / "formats/durations-1.json")
    assert [first.takes(f"tests/t_test.py::test_it[{n}]") for n in (3, 4)] == [True, False]
