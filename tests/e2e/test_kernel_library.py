"""A new kernel library on Bazel 9. test_installing.py takes one to its wheel on Bazel 7."""

import pytest

from support.new_workspace import CASES, new_workspace
from support.workspaces import git


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("library"), "9.0.0") as workspace:
        yield workspace


def test_it_goes_from_init_to_an_audited_wheel(library):
    assert library.test("//kernels/...", "//tests/...").outcomes == CASES
    built = library.jaxci("wheel", "build")
    assert "manylinux_2_28_x86_64.whl (1 binary)" in built.stdout
    assert "smoke.py" in built.stdout
    assert "fetched again" not in built.stderr
    assert library.jaxci("bazel", "info", "release").stdout.startswith("release 9.0.0")
    assert git(library.root, "status", "--porcelain") == ""


def test_an_overflow_is_caught_and_named_even_if_the_test_hides_it(library):
    cause = "AddressSanitizer: heap-buffer-overflow in faults::AddOne at "
    assert library.causes("address", "overflow_in_a_child") == [cause + library.line_of("overflow")]


def test_a_race_is_caught_and_named_and_xlas_threads_are_no_race(library):
    cause = f"ThreadSanitizer: data race in faults::Count at {library.line_of('race')}"
    assert library.causes("thread", "race") == [cause]


def test_coverage_has_both_languages_and_a_floor(library):
    results = library.test("--coverage-floor=100", "//tests:matmul_test", status=3)
    assert results.document["coverage"]["files"] == {
        "kernels/cpu_handler.cc": [4, 4],
        "kernels/gram.cc": [8, 8],
        "kernels/my_kernels/__init__.py": [13, 14],
    }
    assert "96.1%, below the floor of 100%" in results.process.stdout
    # Three rows of four columns, and the line that registers the CUDA library.
    assert {"DA:10,36", "DA:19,0"} < set(results.text("coverage.lcov").splitlines())
    cached = library.test("--coverage-floor=96", "//tests:matmul_test")
    assert all(cached.last(id)["cached"] for id in cached.tests)
    assert cached.document["coverage"] == results.document["coverage"]
