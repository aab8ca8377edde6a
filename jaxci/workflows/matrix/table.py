"""Gathers the cells' results into one table of tests, with an explanation for each failure."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jaxci.results.events import run_in
from jaxci.results.exit_codes import Exit, worst_verdict
from jaxci.results.run import Run
from jaxci.results.standing import Standing, standing
from jaxci.workflows.matrix.explanation import explain
from jaxci.workflows.matrix.record import WHOLE_JOB, CellResult, Explanation, Mark, Matrix

_MARKS = {
    Standing.PASSING: Mark.PASSED,
    Standing.NEWLY_PASSING: Mark.PASSED,
    Standing.FLAKY: Mark.FLAKY,
    Standing.SKIPPED: Mark.SKIPPED,
    Standing.KNOWN_FAILURE: Mark.KNOWN_FAILURE,
    Standing.FAILURE: Mark.FAILED,
    Standing.REGRESSION: Mark.FAILED,
    Standing.NOT_RUN: Mark.NOT_RUN,
}


def run_of(cell: CellResult, directory: Path) -> Run | None:
    return run_in(directory / cell.directory) if cell.directory else None


def matrix_of(job: str, cells: Sequence[CellResult], directory: Path) -> Matrix:
    """Builds the table. It reads one cell's run at a time, since all may not fit in memory."""
    tests: defaultdict[str, list[Mark]] = defaultdict(lambda: [Mark.ABSENT] * len(cells))
    reruns: dict[str, str] = {}
    for column, cell in enumerate(cells):
        has_failed_test = False
        run = run_of(cell, directory)
        for result in run.results() if run else ():
            assert run
            mark = tests[result.id][column] = _MARKS[standing(result, run.has_golden_list)]
            if mark is Mark.FAILED:
                has_failed_test = True
                reruns.setdefault(result.id, result.rerun)
        tests[WHOLE_JOB][column] = _mark_of_job(cell, has_failed_test)
    if Mark.FAILED not in tests[WHOLE_JOB] and len(tests) > 1:
        del tests[WHOLE_JOB]
    ordered = dict(sorted(tests.items(), key=_failures_first))
    verdict = worst_verdict([cell.status for cell in cells])
    return Matrix(verdict, job, list(cells), _explanations(cells, ordered, reruns), ordered)


def _mark_of_job(cell: CellResult, has_failed_test: bool) -> Mark:
    if cell.status == Exit.INTERRUPTED:
        return Mark.NOT_RUN
    is_explained = cell.status == Exit.TESTS_FAILED and has_failed_test
    return Mark.FAILED if cell.status and not is_explained else Mark.PASSED


def _failures_first(row: tuple[str, list[Mark]]) -> tuple[bool, bool, str]:
    test, marks = row
    return Mark.FAILED not in marks, len(set(marks)) == 1, test


def _explanations(
    cells: Sequence[CellResult], tests: dict[str, list[Mark]], reruns: dict[str, str]
) -> list[Explanation]:
    """Groups the failed tests by their explanation, with the largest group first."""
    by_marks: defaultdict[tuple[Mark, ...], list[str]] = defaultdict(list)
    for test, marks in tests.items():
        if Mark.FAILED in marks:
            by_marks[tuple(marks)].append(test)
    found: dict[str, Explanation] = {}
    for pattern, ids in by_marks.items():
        text, axes = explain(cells, pattern)
        found.setdefault(text, Explanation(text, axes, [], reruns.get(ids[0], ""))).tests += ids
    return sorted(found.values(), key=lambda explanation: -len(explanation.tests))
