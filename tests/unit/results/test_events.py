import pytest

from jaxci.errors import UsageError
from jaxci.results.events import read_run
from jaxci.results.standing import standing
from jaxci.results.verdict import judge
from support import FIXTURES

BAZEL_RUN = FIXTURES / "formats/results-1-test/events.jsonl"
SUITE_RUN = FIXTURES / "formats/results-1-suite/events.jsonl"


def test_format_1_of_a_bazel_run_opens():
    run = read_run(BAZEL_RUN)
    assert judge(run) == "failed"
    assert {result.id: (result.outcome, result.flaky) for result in run.results()} == {
        "//bad:crash": ("crashed", False),
        "//bad:flake": ("passed", True),
        "//good:multi": ("passed", False),
    }


def test_format_1_of_a_suite_run_opens():
    run = read_run(SUITE_RUN)
    assert {result.id: standing(result, run.has_golden_list) for result in run.results()} == {
        "t_test.py::test_a": "passing",
        "t_test.py::test_b": "regression",
        "t_test.py::test_c": "known_failure",
    }
    assert run.results()[1].rerun.endswith("jaxci suite t_test.py::test_b")


def test_a_log_that_a_kill_cut_short_is_an_interrupted_run(tmp_path):
    (tmp_path / "events").write_bytes(BAZEL_RUN.read_bytes()[:-10])
    assert judge(read_run(tmp_path / "events")) == "interrupted"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format":1', '"format":2', "newer jaxci"), ('"crashed"', '"crash', "is damaged")],
)
def test_a_log_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    (tmp_path / "events").write_text(BAZEL_RUN.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_run(tmp_path / "events")
