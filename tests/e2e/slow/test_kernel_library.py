"""What else a new kernel library can do, on each Bazel, and with WORKSPACE in place of bzlmod."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import FIXTURES
from support.new_workspace import CASES, new_workspace
from support.this_workspace import edit
from support.workspaces import commit, git

LIBRARIES = {name: f"@jaxci//libraries:{name}.BUILD" for name in ("cublas", "googletest")}
CUDA = ("--config=cuda", "--repo_env=JAXCI_CUDA_PLUGIN=0")


@pytest.fixture(scope="module", params=["7.7.1", "9.0.0", "WORKSPACE"])
def module_library(request, tmp_path_factory):
    bazel = request.param.replace("WORKSPACE", "7.7.1")
    with new_workspace(tmp_path_factory.mktemp("library"), bazel) as library:
        if request.param == "WORKSPACE":  # With the files that an earlier `jaxci init` wrote.
            (library.root / "MODULE.bazel").unlink()
            shutil.copytree(FIXTURES / "without_bzlmod", library.root, dirs_exist_ok=True)
            edit(library.root / "WORKSPACE", "(locks", f"(libraries = {LIBRARIES}, locks")
            commit(library.root)
        yield library


@pytest.fixture
def library(module_library):
    yield module_library
    git(module_library.root, "checkout", "--", ".")


def test_googletest_cases_fail_one_by_one(library):
    edit(library.root / "kernels/gram_test.cc", "32, 77", "32, 78")
    results = library.test("//kernels/...", "//tests/...", status=3)
    assert results.outcomes == CASES | {next(iter(CASES)): "failed"}


def test_both_wheels_are_built_and_audited(library):
    built = library.jaxci("wheel", "build", "kernels", "kernels-cuda")
    assert "with sm_80 sm_89 sm_90 compute_90" in built.stdout


def test_cublas_comes_from_its_lock(library):
    results = library.test("//cuda:cublas_test", "--", *CUDA)
    assert "cuBLAS 12.9" in results.log("//cuda:cublas_test")


def test_wgmma_compiles_for_sm_90a_alone(library):
    failed = library.jaxci("bazel", "build", *CUDA, "//cuda:wgmma", status=1)
    assert "wgmma.fence" in failed.stderr
    library.jaxci("bazel", "build", *CUDA, "//cuda:wgmma_for_hopper")
    library.jaxci("bazel", "build", *CUDA, "//cuda:wgmma", JAXCI_CUDA_COMPUTE_CAPABILITIES="9.0a")
    tool = library.jaxci("toolchain", "cuda").stdout.strip() + "/bin/cuobjdump"
    for name in ("wgmma", "wgmma_for_hopper"):
        archive = library.root / f"bazel-bin/cuda/lib{name}.lo"
        archive = archive if archive.exists() else archive.with_suffix(".a")
        assert "sm_90a.cubin" in subprocess.check_output([tool, "-lelf", archive], text=True)


def test_the_named_xla_is_compiled_against(library, tmp_path):
    packages = Path(library.jaxci("toolchain", "python").stdout.strip())
    shutil.copytree(next(packages.glob("lib/*/site-packages/jaxlib/include")), tmp_path / "xla")
    (tmp_path / "xla/WORKSPACE").touch()
    with (tmp_path / "xla/xla/ffi/api/c_api.h").open("a") as header:
        header.write("#error this is the named XLA\n")
    named = {"JAXCI_XLA_GIT_DIR": tmp_path / "xla"}
    failed = library.test("//tests:matmul_test", status=1, **named)
    assert "this is the named XLA" in failed.process.stderr


@pytest.mark.parametrize(
    ("sanitizer", "fault", "cause"),
    [
        ("address", "overflow", "AddressSanitizer: heap-buffer-overflow in faults::AddOne"),
        ("thread", "race", "ThreadSanitizer: data race in faults::Count"),
        (
            "undefined",
            "signed_overflow",
            "UndefinedBehaviorSanitizer: signed integer overflow in faults::Grow",
        ),
    ],
)
def test_a_sanitizer_names_its_fault_and_nothing_else(library, sanitizer, fault, cause):
    assert library.causes(sanitizer, fault) == [f"{cause} at {library.line_of(fault)}"]
    assert (
        library.test(f"--sanitizer={sanitizer}", "//kernels/...", "//tests/...").outcomes == CASES
    )
    unchecked = library.test(f"--sanitizer={sanitizer}", "//tests:sharded_test", status=3)
    assert "checked nothing" in unchecked.process.stdout


def test_coverage_adds_up_across_tests_and_counts_what_never_ran(library):
    edit(library.root / "tests/BUILD", 'devices = "all",', 'devices = "all", deps = ["//kernels"],')
    unused = library.test("--coverage", "//tests:sharded_test").document["coverage"]["files"]
    assert list(unused.values()) == [[0, 4], [0, 8], [0, 14]]
    results = library.test("--coverage", "//kernels/...", "//tests/...")
    assert "DA:10,48" in results.text("coverage.lcov").splitlines()  # 36 from Python, 12 from C++.


def test_python_that_no_test_measured_does_not_raise_the_coverage(library):
    edit(library.root / "tests/matmul_test.py", "absltest.main()", "__import__('os')._exit(0)")
    arguments = ("--coverage-floor=50", "//kernels/...", "//tests:matmul_test")
    results = library.test(*arguments, status=3, JAXCI_ALLOW="early-exit")
    assert "my_kernels/__init__.py, and none measured it" in results.process.stdout


def test_the_kernel_is_compiled_for_gpus_by_a_cached_test_and_against_a_base(library):
    target = "//compile:programs"
    assert set(library.test(target).outcomes.values()) == {"passed"}
    again = library.test(target)
    assert [again.last(id)["cached"] for id in again.tests] == [True] * 4

    edit(library.root / "compile/programs.py", "(8, 1024", "(16, 1024")
    done = library.jaxci("compile", "--for=l4", "--base=HEAD", target, status=3)
    assert "Peak memory grew" in done.stdout
    assert "1 x my_kernels_gram" in done.stdout

    edit(library.root / "kernels/my_kernels/__init__.py", '"CUDA"', '"ROCM"')
    assert "No FFI handler registered" in library.test(target, status=3).process.stdout
