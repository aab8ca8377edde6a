import pytest

from jaxci import api
from support import FIXTURES


@pytest.mark.parametrize(
    ("name", "kind"),
    [("results-1-suite", "suite"), ("results-1-test", "test"), ("night-1", "night")],
)
def test_released_formats_load(name, kind):
    result = api.load(FIXTURES / "formats" / name)
    assert (result.kind, result.verdict, result.exit_code) == (kind, "failed", 3)


def test_a_directory_without_results_is_an_error(tmp_path):
    with pytest.raises(api.UsageError, match="holds no results"):
        api.load(tmp_path)
