"""The kernels, benchmarks and hardware checks on the JAX that --jax names, without Bazel."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT
from support.device_tools import H100, install_nvidia_smi
from support.plugins import FRAGILE_BACKEND
from support.processes import Jaxci
from support.releases import python_with_jax
from support.workspaces import Results
from support.xla import write


def toolchain(tool, **variables):
    return Path(Jaxci(ROOT, **variables)("toolchain", tool).stdout.strip())


@pytest.fixture(scope="module")
def kernels(tmp_path_factory, compiler):
    """As in the wheel: built with the locked jaxlib's headers, whichever JAX loads them."""
    directory, sources = tmp_path_factory.mktemp("kernels"), ROOT / "kernels"
    package = shutil.copytree(sources / "jaxci_kernels", directory / "jaxci_kernels")
    headers = next(toolchain("python").glob("lib/python*/site-packages/jaxlib/include"))
    flags = ["-shared", "-fPIC", "-O2", "-std=c++17", "-static-libstdc++", "-I", ROOT]
    flags += ["-isystem", headers, f"-Wl,--version-script={sources / 'exports.lds'}"]
    files = [sources / "cpu_handlers.cc", "-o", package / "libcpu.so"]
    subprocess.check_call([f"{compiler.removesuffix('gcc')}g++", *flags, *files])
    return directory


@pytest.fixture
def with_kernels(jaxci, kernels, hermetic_python):
    jaxci.environment |= {"JAXCI_PYTHON": hermetic_python, "PYTHONPATH": str(kernels)}
    shutil.copytree(ROOT / "tests/accelerator", jaxci.cwd, dirs_exist_ok=True)
    return jaxci


def test_the_acceptance_suite(with_kernels, jax_version):
    files = {path.name for path in with_kernels.cwd.glob("*_test.py")}
    files -= {"hermetic_test.py", "distributed_test.py"}  # About Bazel, and below.
    with_kernels("suite", *files)
    results = Results(with_kernels.cwd / "test-artifacts")
    assert set(results.outcomes.values()) == {"passed"}
    assert {id.partition("::")[0] for id in results.tests} == files
    assert results.document["context"]["software"]["jax"] == jax_version


def test_two_processes_joined_by_jax_distributed(with_kernels, hermetic_python):
    done = with_kernels("exec", "--devices=2", "--", hermetic_python, "distributed_test.py")
    assert "[       OK ] DistributedTest" in done.stderr


def test_the_benchmarks(with_kernels, jax_version):
    files = sorted(ROOT.glob("bench/*_benchmark.py"))
    options = ["--processes=1", "--devices=all", "--json"]
    samples = json.loads(with_kernels("bench", "run", *files, *options).stdout)
    assert samples["software"]["jax"] == jax_version
    assert {len(each.get("processes", ())) for each in samples["benchmarks"].values()} == {1}
    assert "rms_norm/kernel/real_time" in samples["benchmarks"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hardware") / "bundle"
    Jaxci(ROOT, program=())("tools/bundle_hardware.sh", directory)
    return directory


@pytest.fixture
def hardware(tmp_path, bundle, jax_version):
    """The command, in a Python that has nothing but JAX."""
    options = [f"--bundle={bundle}", f"--report={tmp_path / 'report.md'}"]
    return [python_with_jax(jax_version, alone=True), "tests/hardware", *options]


def test_the_hardware_checks_are_rehearsed_with_no_network(hardware, tmp_path, compiler):
    offline = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*offline, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a network namespace")
    path = f"{toolchain('cuda', JAXCI_CUDA_VERSION=13)}/bin:/usr/bin:/bin"
    host_compiler = {"NVCC_CCBIN": f"{compiler.removesuffix('gcc')}g++"}
    host_compiler["NVCC_APPEND_FLAGS"] = "-Xcompiler=-static-libstdc++"  # The host's may be older.
    # The limit is generous, since this is no test of the machine's speed.
    Jaxci(ROOT, [*offline, *hardware], PATH=path, **host_compiler)("--rehearse", "--seconds=850")
    report = (tmp_path / "report.md").read_text()
    rows = re.findall(r"^\| (\w+): .* \| (.*) \| \d+ \|$", report, re.MULTILINE)
    assert {result for _, result in rows} == {"rehearsed", "not run: needs a GPU"}
    topics = {"discovery", "kernels", "leases", "numerics", "recovery", "timing"}
    assert {topic for topic, result in rows if result == "rehearsed"} == topics


@pytest.mark.parametrize("has_backend", [False, True])
def test_the_hardware_checks_refuse_a_stand_in_gpu(hardware, tmp_path, has_backend):
    install_nvidia_smi(tmp_path / "bin", [H100])
    smi = tmp_path / "bin/nvidia-smi"  # The stand-in knows its card only by UUID.
    smi.write_text(smi.read_text().replace('"$@"', '"${@:2}"'))
    if has_backend:
        plugin = FRAGILE_BACKEND.replace('"ext"', '"cuda"')
        plugin = plugin.replace('"fate"', repr(str(tmp_path / "fate")))
        write(tmp_path, {"site/jax_plugins/stand_in.py": plugin, "fate": "work"})
    variables = {"PATH": tmp_path / "bin", "PYTHONPATH": tmp_path / "site"}
    done = Jaxci(ROOT, hardware, CUDA_VISIBLE_DEVICES="", **variables)(status=36)
    assert re.search("backend is a cpu|cannot compute on cuda", done.stdout)
    assert "passed" not in (tmp_path / "report.md").read_text().lower()


def test_the_bundle_replaces_no_other_directory(tmp_path):
    (tmp_path / "mine").touch()
    done = Jaxci(ROOT, program=())("tools/bundle_hardware.sh", tmp_path, status=2)
    assert "is no bundle" in done.stderr
