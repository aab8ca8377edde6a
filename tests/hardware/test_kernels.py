import shutil
import sys

import pytest

from hardware.layout import PROGRAMS, ROOT
from hardware.suites import assert_all_passed, copy_acceptance_tests, run_suite

_HEADERS = "import jaxlib; print(jaxlib.__path__[0] + '/include')"


@pytest.fixture
def built(scratch):
    """The directory with the package, once nvcc has built it."""
    return scratch / "kernels"


@pytest.mark.seconds(25)
def test_nvcc_builds_them_against_this_jaxlib(run, device, built):
    if not shutil.which("nvcc", path=run.environment["PATH"]):
        pytest.skip("there is no nvcc: put it on PATH, or set CUDA_HOME")
    run.notes += [line for line in run(["nvcc", "-V"]).stdout.splitlines() if "release" in line]
    # A copy, for relative paths: nvcc splits the linker's options at spaces and commas.
    sources = shutil.copytree(ROOT / "kernels", run.directory / "kernels")
    # Unlike Bazel's build this has no xla_patches, which only silence warnings of the locked XLA.
    headers = run([sys.executable, "-P", "-c", _HEADERS]).stdout.strip()
    nvcc = ["nvcc", "-shared", "-std=c++17", "-O3", "-DNDEBUG", "-I.", "-I", headers]
    nvcc += ["-Xcompiler=-fPIC", "-Xlinker=--version-script=kernels/exports.lds"]
    nvcc.append(f"-arch=sm_{device.capability.replace('.', '')}")
    gpu = ["kernels/cuda_handlers.cu", "-o", "kernels/jaxci_kernels/libgpu.so"]
    cpu = ["kernels/cpu_handlers.cc", "-o", "kernels/jaxci_kernels/libcpu.so", "-cudart=none"]
    for build in [run.start([*nvcc, *arguments]) for arguments in (gpu, cpu)]:
        run.finish(build)
    sources.rename(built)


def run_with_kernels(run, device, built, files):
    if not built.exists():
        pytest.skip("nvcc did not build the kernels")
    path = f"{built}:{run.environment['PYTHONPATH']}"
    assert_all_passed(run_suite(run, *files, "--jobs=2", PYTHONPATH=path), device, files)


@pytest.mark.seconds(20)
def test_they_give_what_the_cpu_kernels_do(run, device, built):
    shutil.copy(PROGRAMS / "against_cpu_test.py", run.directory)
    run_with_kernels(run, device, built, ["against_cpu_test.py"])


@pytest.mark.seconds(25)
def test_their_acceptance_tests(run, device, built):
    copy_acceptance_tests(run)
    run_with_kernels(run, device, built, ["kernels_test.py", "atomics_test.py"])
