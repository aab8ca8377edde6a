from itertools import product

import pytest

from jaxci.workflows.matrix.explanation import explain
from jaxci.workflows.matrix.record import CellResult, Mark

CELLS = [
    CellResult("", "", {"jax": jax, "python": python, "JAX_ENABLE_X64": x64}, 0)
    for jax, python, x64 in product(["0.9.2", "0.10.0", "0.11.0"], ["3.11", "3.12"], "01")
]


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda jax, python, x64: True, "in every cell"),
        (lambda jax, python, x64: x64 == "1", "only with x64"),
        (lambda jax, python, x64: x64 == "0", "only without x64"),
        (lambda jax, python, x64: jax != "0.9.2", "from jax 0.10.0"),
        (lambda jax, python, x64: jax == "0.10.0", "only with jax 0.10.0"),
        (lambda jax, python, x64: python == "3.11", "up to Python 3.11"),
        (lambda jax, _, x64: (jax, x64) == ("0.11.0", "1"), "only from jax 0.11.0 and with x64"),
        (
            lambda _, python, x64: (python == "3.11") == (x64 == "1"),
            "in cells that no axis explains",
        ),
    ],
)
def test_the_fewest_axes_that_tell_failing_cells_from_passing_ones(fails, words):
    marks = [Mark.FAILED if fails(*cell.values.values()) else Mark.PASSED for cell in CELLS]
    assert explain(CELLS, marks)[0] == words


def test_a_cell_that_skipped_the_test_is_no_evidence():
    marks = [Mark.FAILED if c.values["JAX_ENABLE_X64"] == "1" else Mark.SKIPPED for c in CELLS]
    assert explain(CELLS, marks) == ("in every cell that ran it", [])


def test_axes_that_no_cell_tells_apart_are_all_named():
    text, axes = explain([CELLS[0], CELLS[3]], [Mark.PASSED, Mark.FAILED])
    assert (text, axes) == ("from Python 3.12, or only with x64", ["python", "JAX_ENABLE_X64"])


def test_latest_is_named_by_the_release_that_ran():
    versions = {"oldest": "0.7.0", "latest": "0.12.2"}
    cells = [CellResult("", "", {"jax": n}, 0, software={"jax": v}) for n, v in versions.items()]
    assert explain(cells, [Mark.PASSED, Mark.FAILED])[0] == "from jax 0.12.2"
