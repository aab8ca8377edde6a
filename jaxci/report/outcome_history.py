"""Renders how tests have fared over the nights."""

from collections.abc import Mapping, Sequence

from jaxci.report.tables import text_table
from jaxci.results.outcome_history import Mark, TestSummary
from jaxci.text import plural

_MAX_ROWS, _MAX_MARKS = 50, 30


def listing(tests: Sequence[TestSummary], nights: Mapping[str, list[str]], all_rows: bool) -> str:
    """Without `all_rows`, only the tests that fail or are flaky get a row."""
    if all_rows and len(tests) == 1:
        return _one_test(tests[0], nights[tests[0].step])
    failing = sum(bool(each.failing_since) for each in tests)
    flaky = sum(bool(each.flaky_nights) for each in tests)
    count = plural(max(map(len, nights.values())), "night")
    blocks = [f"{plural(len(tests), 'test')} over {count}: {failing} failing, {flaky} flaky"]
    if shown := [t for t in tests if all_rows or t.failing_since or t.flaky_nights]:
        heading = ["Nights", "Failing since", "Flaky", "Time", "Step", "Test"]
        blocks.append(text_table([heading, *map(_row, shown[:_MAX_ROWS])]))
        if rest := shown[_MAX_ROWS:]:
            blocks.append(f"{len(rest)} more are in the JSON. Name a file or test to see its own.")
        legend = ", ".join(f"{mark} {mark.word.replace('_', ' ')}" for mark in Mark)
        blocks.append(f"The last night is on the right: {legend}")
    return "\n\n".join(blocks)


def _row(test: TestSummary) -> list[str]:
    flaky = f"{test.flake_rate:.0%}" if test.flaky_nights else ""
    seconds = "" if test.seconds is None else f"{test.seconds:.2f} s"
    return [test.marks[-_MAX_MARKS:], test.failing_since or "", flaky, seconds, test.step, test.id]


def _one_test(test: TestSummary, nights: Sequence[str]) -> str:
    lines = [f"{test.id} in {test.step}"]
    if test.failing_since:
        before = (
            f"last passed on {test.last_passed}" if test.last_passed else "no night saw it pass"
        )
        lines.append(f"Failing since {test.failing_since}; {before}")
    of_all = f"{test.flaky_nights} of {plural(test.nights_run, 'night')}"
    lines.append(f"Flaky on {of_all} ({test.flake_rate:.0%})")
    if test.seconds is not None:
        lines.append(f"Took {test.seconds:.2f} s; the recent median is {test.median_seconds:.2f} s")
    rows = [[n, Mark(m).word.replace("_", " ")] for n, m in zip(nights, test.marks, strict=True)]
    return "\n".join([*lines, "", text_table([["Night", "Outcome"], *reversed(rows)])])
