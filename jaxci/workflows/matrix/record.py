"""`matrix.json`: how each cell ended, each test's outcome by cell, and what explains a failure."""

from enum import StrEnum

from msgspec import Struct

from jaxci.results.verdict import Verdict

MATRIX = "matrix.json"
WHOLE_JOB = "(the job)"  # In place of a test's id, for a failure that is no single test's.


class Mark(StrEnum):
    """A test's outcome in one cell."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN_FAILURE = "known failure"
    FLAKY = "flaky"
    SKIPPED = "skipped"
    NOT_RUN = "not run"
    ABSENT = ""  # The cell has no such test, or could not run.


class CellResult(Struct):
    name: str
    label: str
    values: dict[str, str]  # By axis, as they were named.
    status: int  # Its job's exit code.
    summary: str = ""
    problem: str = ""  # What went wrong that is no single test's fault.
    software: dict[str, str] = {}  # The jax, Python and XLA that it ran on.
    seconds: float = 0.0
    directory: str = ""  # Its results, relative to the matrix's.
    log: str = ""


class Explanation(Struct):
    """Tests that fail in the same way across the cells."""

    text: str  # Such as "from jax 0.10.0".
    axes: list[str]  # Those that explain it.
    tests: list[str]
    rerun: str = ""  # Runs the first test in a cell where it failed.


class Matrix(Struct):
    verdict: Verdict
    job: str
    cells: list[CellResult]
    explanations: list[Explanation]
    tests: dict[str, list[Mark]]  # In the order of `cells`. Those that failed come first.
    format: int = 1
