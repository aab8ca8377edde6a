import pytest

from jaxci import api
from jaxci.host.stored import read_stored
from jaxci.job.last_passed import LastPassed, Versions
from jaxci.workflows.bisect.record import Journal
from support import FIXTURES


@pytest.mark.parametrize(
    ("name", "kind"),
    [("results-1-suite", "suite"), ("results-1-test", "test"), ("night-1", "night")],
)
def test_released_formats_load(name, kind):
    result = api.load(FIXTURES / "formats" / name)
    assert (result.kind, result.verdict, result.exit_code) == (kind, "failed", 3)


def test_a_stored_bisection_and_matrix_load():
    bisection = api.load(FIXTURES / "formats/bisect-1")
    assert (bisection.kind, bisection.exit_code) == ("bisection", 0)
    assert bisection.details.culprit.startswith("10363880dedd")
    journal = read_stored(FIXTURES / "formats/bisect-1/runs.json", Journal, "")
    assert len(journal.runs) == bisection.details.runs
    passes = LastPassed.read(FIXTURES / "formats/last-passed-1.json")
    assert passes.before("tests/random_test.py", Versions("later")).jax == "0.9.2"
    matrix = api.load(FIXTURES / "formats/matrix-1")
    assert (matrix.kind, matrix.exit_code, len(matrix.details.cells)) == ("matrix", 3, 4)


def test_a_directory_without_results_is_an_error(tmp_path):
    with pytest.raises(api.UsageError, match="holds no results"):
        api.load(tmp_path)
