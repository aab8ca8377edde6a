import pytest
from msgspec.structs import replace

from jaxci.report.support import listing
from jaxci.results.support import Status, changed_support, merged_support, ranked, read_support
from support import FIXTURES


@pytest.fixture
def support():
    return read_support(FIXTURES / "formats/support-1")


def with_status(support, operation, status):
    changed = [
        replace(o, status=status) if o.operation == operation else o for o in support.operations
    ]
    return replace(support, operations=changed)


def test_what_is_missing_ranks_by_the_tests_that_it_alone_blocks(support):
    missing = [(o.key, o.blocks_alone, o.blocks) for o in ranked(support, ()).missing()]
    assert missing == [("cbrt f32", 3, 3), ("fft c64", 2, 7), ("sort f64", 0, 5)]
    assert support.unexplained == 1


@pytest.mark.parametrize(
    ("unsupported", "tests", "missing"),
    [
        (["complex"], 2, ["cbrt", "sort"]),
        (["f64"], 0, ["cbrt", "fft"]),  # Its tests also need the missing fft.
        (["f64", "fft"], 7, ["cbrt"]),
        (["cb*  f32"], 3, ["fft", "sort"]),
    ],
)
def test_tests_that_fail_only_by_design_are_counted_apart(support, unsupported, tests, missing):
    found = ranked(support, unsupported)
    assert (found.blocked_by_design, [o.operation for o in found.missing()]) == (tests, missing)


def test_only_a_change_between_works_and_fails_is_one(support):
    later = with_status(with_status(support, "add", Status.FAILS), "cbrt", Status.WORKS)
    changes = changed_support("", support, with_status(later, "fft", Status.UNKNOWN))
    assert [(each.is_bad, each.names) for each in changes] == [
        (True, ["add f32"]),
        (False, ["cbrt f32"]),
    ]


def test_a_failure_in_one_shard_outweighs_a_pass_in_another(support):
    merged = merged_support([with_status(support, "cbrt", Status.WORKS), support])
    assert [o.status for o in merged.operations] == [o.status for o in support.operations]
    assert (merged.failing_tests, merged.operations[0].passing_tests) == (22, 18)


def test_a_plugins_words_stay_text_in_markdown(support):
    support.operations[1].reason = "a | b\n<img src=x> `c`"
    assert "`` a \\| b <img src=x> `c` `` |" in listing(ranked(support, ()), markdown=True)
