"""A matrix's reports: its summary, `matrix.json`, one `junit.xml` for all cells, and the page."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import msgspec

from jaxci.host.stored import read_stored
from jaxci.report import junit
from jaxci.report.html.document import Advice, Page, tone_of
from jaxci.report.html.file import add_page
from jaxci.results.changes import Change
from jaxci.results.directory import JUNIT, PAGE, SUMMARY, ResultsDirectory
from jaxci.results.envelope import Kind, Result
from jaxci.results.verdict import Verdict
from jaxci.text import code_span, plural, shorten
from jaxci.workflows.matrix.record import MATRIX, CellResult, Matrix
from jaxci.workflows.matrix.table import run_of

_MAX_EXPLANATIONS, _MAX_TESTS = 20, 10
_MAX_MARKS_ON_PAGE = 20_000


def write_reports(matrix: Matrix, results: ResultsDirectory) -> None:
    results.write(MATRIX, msgspec.json.encode(matrix) + b"\n")
    results.write_parts(JUNIT, junit.combined(headline(matrix), lambda: _parts(matrix, results)))
    results.write(SUMMARY, summary(matrix, markdown=True))
    add_page(results, page(matrix, results.path))


def _parts(matrix: Matrix, results: ResultsDirectory) -> Iterator[junit.Part]:
    for cell in matrix.cells:
        problem = (cell.problem or f"Its job ended with {cell.status}.") if cell.status else ""
        yield junit.Part(cell.label, run_of(cell, results.path), problem)


def result_of(matrix: Matrix, directory: Path) -> Result[Matrix]:
    return Result(Kind.MATRIX, matrix.verdict, matrix, directory)


def read_result(directory: Path) -> Result[Matrix] | None:
    if not (path := directory / MATRIX).exists():
        return None
    return result_of(read_stored(path, Matrix, "Run the matrix again."), directory)


def headline(matrix: Matrix) -> str:
    passed, word = sum(not cell.status for cell in matrix.cells), matrix.verdict.replace("_", " ")
    return f"{word.upper()}: {passed} of {plural(len(matrix.cells), 'cell')} passed"


def ran_on(cell: CellResult) -> str:
    return ", ".join(f"{name} {version}" for name, version in cell.software.items())


def failures_in_words(matrix: Matrix) -> list[str]:
    return [f"{plural(len(each.tests), 'failure')} {each.text}" for each in matrix.explanations]


def summary(matrix: Matrix, markdown: bool) -> str:
    text: Callable[[str], str] = code_span if markdown else str
    lines = [f"# {headline(matrix)}" if markdown else headline(matrix), ""]
    shown = matrix.explanations[:_MAX_EXPLANATIONS]
    for words, explanation in zip(failures_in_words(matrix), shown, strict=False):
        lines.append(f"- {text(words)}")
        lines += [f"  - {text(test)}" for test in explanation.tests[:_MAX_TESTS]]
        if explanation.tests[_MAX_TESTS:]:
            lines.append(f"  - and more, in {MATRIX}")
    if matrix.explanations[_MAX_EXPLANATIONS:]:
        lines.append(f"- and more, in {MATRIX}")
    lines += ["", "Cells", ""] if shown else ["Cells", ""]
    for cell in matrix.cells:
        word = f"failed (exit {cell.status})" if cell.status else "passed"
        details = [cell.summary, ran_on(cell), shorten(" ".join(cell.problem.split()), 500)]
        lines.append(f"- {text(cell.label)}: {word}; {text('; '.join(filter(None, details)))}")
    return "\n".join(lines) + "\n"


def page(matrix: Matrix, directory: Path) -> Page:
    rows = list(islice(matrix.tests.items(), _MAX_MARKS_ON_PAGE // len(matrix.cells)))
    advice = [Advice(f"{cell.label}: {cell.problem}") for cell in matrix.cells if cell.problem]
    advice += [
        Advice(f"Reproduce a failure that comes {each.text}.", each.rerun)
        for each in matrix.explanations
        if each.rerun
    ]
    pages = {
        cell.name: f"{cell.directory}/{PAGE}"
        for cell in matrix.cells
        if cell.directory and (directory / cell.directory / PAGE).exists()
    }
    details = {"cells": matrix.cells, "pages": pages, "ran_on": ran_on, "rows": rows}
    return Page(
        headline(matrix),
        tone_of(matrix.verdict is Verdict.PASSED),
        [],
        {"job": f"jaxci {matrix.job}", "axes": ", ".join(matrix.cells[0].values)},
        "From cell to cell." if matrix.explanations else "No test failed in any cell.",
        [Change("", f"fails {each.text}", True, each.tests) for each in matrix.explanations],
        advice[:_MAX_EXPLANATIONS],
        "matrix.html",
        details | {"rows_left_out": len(matrix.tests) - len(rows)},
    )
