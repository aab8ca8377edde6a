import pytest
from msgspec.structs import replace

from jaxci.job.last_passed import Versions
from jaxci.results.events import read_run
from support import FIXTURES

COMMIT = "afd916e0c20c" + "0" * 28


@pytest.mark.parametrize(
    ("version", "is_installed"),
    [
        ("0.10.2", True),
        ("0.10.2.dev20260601+b8dbb39dea", True),
        ("0.10.2.dev20260601+afd916e0c2", False),
        ("0.10.2.dev20260601+afd916e0c2.custom", False),
    ],
)
def test_a_bisection_does_not_install_the_jax_that_a_checkout_is(version, is_installed):
    run = read_run(FIXTURES / "formats/results-1-suite/events.jsonl")
    run.context = replace(run.context, commit=COMMIT, software={"jax": version})
    assert Versions.of(run) == Versions(COMMIT, version if is_installed else None)
