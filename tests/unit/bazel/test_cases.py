import pytest

from jaxci.bazel.cases import Target
from jaxci.bazel.events import Shard
from jaxci.model import Attempt, Outcome
from jaxci.results.verdict import judge
from support.runs import run_of

ONE, TWO = Shard("//:t"), Shard("//:t", number=2)
GOOD, BAD = '<testcase name="a"/>', '<testcase name="a"><failure/></testcase>'


@pytest.fixture
def report(tmp_path):
    """The run that follows from (shard, Bazel's status, the cases in test.xml) for each attempt."""

    def make(*attempts, shards=(ONE,)):
        target, events, xml = Target("//:t", list(shards)), [], tmp_path / "test.xml"
        for shard, outcome, cases in attempts:
            xml.write_text(f"<testsuite>{cases}</testsuite>")
            events += target.record(shard, Attempt(Outcome(outcome)), xml)
        return run_of(*events, *target.close())

    return make


def outcomes(run):
    return {result.id: result.outcome for result in run.results()}


@pytest.mark.parametrize(
    ("status", "cases", "expected"),
    [
        ("timed_out", GOOD, {"//:t": "timed_out"}),
        ("crashed", GOOD, {"//:t": "crashed"}),
        ("failed", GOOD, {"//:t": "failed"}),
        ("failed", "<", {"//:t": "failed"}),
        ("passed", BAD, {"//:t::a": "failed"}),
        ("passed", "<", {"//:t": "errored"}),
    ],
)
def test_the_worse_of_bazels_status_and_the_xml_counts(report, status, cases, expected):
    assert outcomes(report((ONE, status, cases))) == expected


@pytest.mark.parametrize("xml", [None, "<testsuite", f"<testsuite>{BAD}</testsuite>"])
def test_only_a_waiver_lets_bazels_pass_stand_without_good_xml(tmp_path, xml):
    path = tmp_path / "test.xml"
    path.write_text(xml or "")

    def verdict(waived):
        target = Target("//:t", [ONE], allows_bad_xml=waived)
        return judge(run_of(*target.record(ONE, Attempt(Outcome.PASSED), xml and path)))

    assert (verdict(False), verdict(True)) == ("failed", "passed")


def test_a_pass_without_any_case_is_a_skip(report):
    assert outcomes(report((ONE, "passed", ""))) == {"//:t": "skipped"}


def test_a_shard_that_never_reported_is_not_run(report):
    run = report((ONE, "passed", GOOD), shards=(ONE, TWO))
    assert outcomes(run) == {"//:t::a": "passed", "//:t (shard 2 of 2)": "not_run"}


def test_a_pass_does_not_hide_a_failure_of_the_same_name(report):
    for run in (
        report((ONE, "failed", BAD + GOOD)),
        report((ONE, "failed", BAD), (TWO, "passed", GOOD), shards=(ONE, TWO)),
    ):
        assert sorted(outcomes(run).values()) == ["failed", "passed"]


def test_a_crash_and_then_a_pass_is_flaky(report):
    run = report((ONE, "crashed", ""), (ONE, "passed", GOOD))
    assert {result.id: result.flaky for result in run.results()} == {"//:t": True, "//:t::a": False}


def test_a_failure_and_then_a_crash_is_not_flaky(report):
    run = report((ONE, "failed", BAD), (ONE, "crashed", ""))
    assert set(outcomes(run).values()) == {"crashed"}
