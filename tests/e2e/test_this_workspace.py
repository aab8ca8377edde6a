"""The kernels, the hermetic toolchain and the entry scripts, in a copy of this repository."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support.device_tools import install_script
from support.this_workspace import ATOMICS, cpu_job, edit
from support.workspaces import git

NO_SOURCES = dict.fromkeys(["JAXCI_CONDA_CHANNEL", "UV_DEFAULT_INDEX"], "file:///absent")


def test_nothing_of_the_hosts_is_used_and_flipping_x64_recompiles_nothing(run, tmp_path):
    for tool in ("gcc", "g++", "cc", "ld", "as"):
        install_script(tmp_path / "bin", tool, "exit 1")
    (tmp_path / "numpy.py").write_text("raise SystemExit('the host leaked in')")
    path = f"{tmp_path}/bin:{run.environment['PATH']}"
    host = {"PATH": path, "CC": "/bin/false", "PYTHONPATH": tmp_path}
    first = cpu_job(run, ATOMICS, "--", "--subcommands", **host)
    assert "Compiling kernels/cpu_handlers.cc" in first.text("logs/bazel.log")
    assert first.document["context"]["software"]["jaxlib"]
    assert first.document["evidence"]["computed_on"] == {"cpu": len(first.tests)}

    flipped = cpu_job(run, ATOMICS, "--", "--subcommands", JAXCI_ENABLE_X64=1, **host, **NO_SOURCES)
    assert "Compiling" not in flipped.text("logs/bazel.log")
    assert not any(flipped.last(id).get("cached") for id in flipped.tests)


def test_a_pytest_style_file_runs_its_tests_in_shards(run):
    target = 'name = "bare", srcs = ["dtypes_test.py"], main = "dtypes_test.py", shard_count = 2'
    with (run.cwd / "tests/accelerator/BUILD").open("a") as file:
        file.write(f"accelerator_test({target})\n")
    source = "def test_right(): pass\ndef test_wrong(): assert 1 + 1 == 3"
    (run.cwd / "tests/accelerator/dtypes_test.py").write_text(source)
    result = cpu_job(run, "//tests/accelerator:bare", status=3)
    assert list(result.outcomes.values()) == ["passed", "failed"]


def test_a_lock_file_that_lacks_a_requirement_is_refused(run):
    edit(run.cwd / "jaxci.toml", '"portpicker"', '"portpicker", "einops"')
    assert "requires einops, and it has none" in cpu_job(run, ATOMICS, status=2).process.stdout


def test_a_kernel_that_does_not_compile_is_a_build_failure(run):
    edit(run.cwd / "kernels/cpu.h", "namespace", "namespice")
    result = cpu_job(run, ATOMICS, status=1)
    assert result.outcomes == {ATOMICS: "build_failed"}
    assert "namespice" in result.process.stderr


def test_the_acceptance_suite_catches_a_wrong_kernel(run):
    edit(run.cwd / "kernels/cpu.h", "+= weights", "-= weights")
    assert "failed" in cpu_job(run, ATOMICS, status=3).outcomes.values()


def test_the_patches_apply_however_the_series_was_saved(run):
    def headers():
        run("tools/bazel", "query", "@xla//xla/ffi/api:ffi")
        folder = run.cwd.with_name("output") / "external/xla/xla/ffi/api"
        return {path.name: path.read_bytes() for path in folder.glob("*.h")}

    series, patched = run.cwd / "xla_patches/series", headers()
    series.write_text(f"# ✅\n\n{series.read_text()}", encoding="utf-8-sig", newline="\r\n")
    assert headers() == patched
    series.write_text("")
    assert headers() != patched


def test_xla_follows_the_variables(run, tmp_path):
    tree = tmp_path / "xla"
    git(tmp_path, "clone", "-q", run("tools/jaxci", "toolchain", "xla").stdout.strip(), tree)
    good = git(tree, "rev-parse", "HEAD")
    edit(tree / "xla/ffi/api/ffi.h", "namespace xla", "#error from the named tree\nnamespace xla")
    assert (
        "from the named tree"
        in cpu_job(run, ATOMICS, status=1, JAXCI_XLA_GIT_DIR=tree).process.stderr
    )
    build = ("tools/jaxci", "build", "@xla//xla/ffi/api:ffi")
    run(*build, JAXCI_XLA_GIT_DIR=tree, JAXCI_XLA_COMMIT=good)
    header = run.cwd.with_name("output") / "external/xla/xla/ffi/api/ffi.h"
    assert "from the named tree" not in header.read_text()
    assert run("tools/jaxci", "xla", "check").stdout.count("applies") == 2


def test_the_macro_names_a_bad_argument(run):
    edit(run.cwd / "tests/accelerator/BUILD", '"3GiB"', '"lots"')
    assert "memory must be a size" in cpu_job(run, ATOMICS, status=1).process.stderr


def test_the_benchmarks_are_found_by_tag_and_run(run):
    wanted = "--filter=RmsNorm/1024|all_reduce/1024|128x128/float32|compile|histogram"
    done = run(
        "ci/run_benchmarks.sh",
        wanted,
        "--processes=1",
        "--json",
        JAXCI_ACCELERATOR="simulated",
        JAXCI_BENCH_HISTORY=run.cwd.with_name("history"),
    )
    found = json.loads(done.stdout)["benchmarks"]
    assert [len(benchmark["processes"]) for benchmark in found.values()] == [1] * 6
    assert "FLOP/s" in found["matmul/128x128x128/float32/real_time"]["processes"][0]["counters"]


@pytest.mark.parametrize(("version", "capabilities"), [("12", ["89", "90"]), ("13", ["100"])])
def test_cuda_kernels_build_without_a_gpu(run, version, capabilities):
    cuda = {
        "JAXCI_ACCELERATOR": "cuda",
        "JAXCI_CUDA_VERSION": version,
        "JAXCI_CUDA_COMPUTE_CAPABILITIES": ",".join(capabilities),
    }
    run("tools/jaxci", "build", "//kernels:jaxci_kernels/libgpu.so", **cuda)
    prefix = Path(run("tools/jaxci", "toolchain", "cuda", **cuda).stdout.strip())
    library = run.cwd / "bazel-bin/kernels/jaxci_kernels/libgpu.so"

    def dump(flag):
        return subprocess.check_output([prefix / "bin/cuobjdump", flag, library], text=True)

    assert sorted(set(re.findall(r"sm_(\d+)\.cubin", dump("--list-elf")))) == capabilities
    assert re.search(rf"(toolkit=|release ){version}", dump("--dump-elf"))
    assert re.search(r"Function .*Histogram", dump("--dump-resource-usage"))


def test_the_wheels_are_built_checked_and_used_in_place_of_the_sources(run, tmp_path):
    variables = {"JAXCI_OUTPUT_DIR": tmp_path, "JAXCI_ACCELERATOR": "simulated"}
    capabilities = {"JAXCI_CUDA_COMPUTE_CAPABILITIES": "8.9,9.0"}
    done = run("ci/build_artifacts.sh", "--json", **variables, **capabilities)
    report = json.loads(done.stdout)
    assert [trial["failure"] for trial in report["tests"]] == [""] * 3
    assert report["audits"][1]["gpu_code"] == ["sm_89", "sm_90", "compute_90"]
    audit = ["tools/jaxci", "wheel", "audit", report["published"][1], "--architectures=8.0,9.0"]
    said = run(*audit, status=3).stdout
    assert "no code for the declared sm_80" in said
    assert "sm_89, which is not declared" in said

    edit(run.cwd / "kernels/cpu.h", "+= weights", "-= weights")
    software = cpu_job(run, ATOMICS, "--wheels", **variables).document["context"]["software"]
    assert Path(report["published"][0]).name in software["wheels"]
