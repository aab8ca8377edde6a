"""docs/tutorial-kernels.md, followed from an empty directory with an installed jaxci."""

import shlex

import pytest


@pytest.fixture
def reader(tutorial, jaxci, tmp_path):
    jaxci.environment["JAXCI_BAZEL_OUTPUT_BASE"] = tmp_path / "output"
    reader = tutorial("docs/tutorial-kernels.md")
    yield reader
    reader.run("[ ! -e MODULE.bazel ] || jaxci bazel clean --expunge")


def test_a_kernel_library_goes_from_init_to_wheels(reader, hermetic_python):
    reader.follow("Start the library", "Find a memory bug", "Compile for GPUs", "Catch a slowdown")
    assert_a_misspelled_benchmark_is_not_left_out(reader)
    reader.follow("Test other settings", "Build the wheels")
    reader.assert_finished()
    assert_the_smoke_test_wants_the_gpu_only_for_the_cuda_wheel(reader, hermetic_python)


def assert_a_misspelled_benchmark_is_not_left_out(reader):
    said = reader.run("jaxci bench ab --head kahan //bench:gram_benchmark //bench:garm", status=2)
    assert "Neither side has //bench:garm" in said


def assert_the_smoke_test_wants_the_gpu_only_for_the_cuda_wheel(reader, python):
    """This Python has no CUDA plugin, so asking it for a GPU fails on any machine."""
    python = shlex.quote(python)
    smoke = f"JAXCI_ACCELERATOR=cuda PYTHONPATH=../unpacked {python} tests/smoke.py"
    reader.run(f"{python} -m zipfile -e dist/my_kernels-*.whl ../unpacked && {smoke}")
    reader.run(f"{python} -m zipfile -e dist/my_kernels_cuda12-*.whl ../unpacked")
    assert "Unknown backend cuda" in reader.run(smoke, status=1)
