from collections import Counter

from jaxci.results.support import Status
from jaxci.suite.programs.blame import Probe, keys_to_probe, support_of
from jaxci.suite.programs.usage import Suspects, Usage

WORKS, FAILS = Probe(Status.WORKS), Probe(Status.FAILS, "why")


def usage_of(passing, *failing, of_one_program=True):
    """Each letter is an operation."""
    failures = {
        f"t{n}": Suspects(frozenset(f"{op} f32" for op in ops), of_one_program)
        for n, ops in enumerate(failing)
    }
    keys = {f"{op} f32" for op in "".join([passing, *failing])}
    return Usage(Counter(f"{op} f32" for op in passing), failures, keys)


def statuses(usage, **probes):
    probes = {f"{op} f32": probe for op, probe in probes.items()}
    support = support_of("ext", usage, probes, len(usage.failures))
    return {each.operation: each.status.value for each in support.operations}


def test_operations_that_fail_together_are_unknown_until_one_is_tried_alone():
    usage = usage_of("a", "abc")
    assert statuses(usage) == {"a": "works", "b": "unknown", "c": "unknown"}
    assert statuses(usage, b=FAILS) == {"a": "works", "b": "fails", "c": "unknown"}
    assert statuses(usage, b=WORKS, c=WORKS) == dict.fromkeys("abc", "works")


def test_the_only_doubtful_operation_of_a_program_that_raised_is_to_blame():
    assert statuses(usage_of("a", "ab"))["b"] == "fails"
    assert statuses(usage_of("a", "ab", of_one_program=False))["b"] == "unknown"


def test_failing_alone_outweighs_a_test_that_passed_without_checking_the_answer():
    assert statuses(usage_of("a", "a"), a=FAILS) == {"a": "fails"}


def test_an_operation_is_not_blamed_for_one_in_its_body():
    around = FAILS._replace(inside=frozenset({"r f32", "m f32"}))
    assert statuses(usage_of("r", "rm"), r=around, m=FAILS) == {"r": "works", "m": "fails"}


def test_the_commonest_suspects_are_tried_first():
    assert keys_to_probe(usage_of("z", "ab", "bc", "bc")) == ["b f32", "c f32", "a f32"]
