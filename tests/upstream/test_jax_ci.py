"""The JAX preset against JAX's own ci/ scripts. It fetches them; see docs/contributing.md."""

import functools
import os
import re
import subprocess
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.version import Version

from jaxci.bazel.flags import values_of
from jaxci.host.fetch import GitRemote
from support import ROOT
from support.ci_scripts import bazel_commands
from support.device_tools import H100, install_nvidia_smi
from support.drift import Command, Word, commands_of_plan
from support.processes import Jaxci

JAX = os.environ.get("JAXCI_JAX_REMOTE", "https://github.com/jax-ml/jax")
VERSIONS = ["0.9.2", "0.10.2", "newest", "main"]
KNOWN = tomllib.loads(Path(__file__).with_name("jax_ci_differences.toml").read_text())["difference"]
_READ = ["/*", "!/*/", "*.bzl", "BUILD*", "*.patch", "/ci/", "/build/", "/jax/version.py"]


class Job(NamedTuple):
    """A script with its arguments, and the jaxci command that replaces it."""

    script: str
    jaxci: str
    accelerator: str
    variables: dict  # Both get these, each with JAXCI_ before its name.
    artifact: str = ""


_PREBUILT = {"BUILD_JAXLIB": "false", "BUILD_JAX": "false"}
_WHEEL = {"BUILD_JAXLIB": "wheel", "BUILD_JAX": "wheel"}
_RBE = {"BUILD_ARTIFACT_WITH_RBE": "1"}
_REMOTE = {**_RBE, "REMOTE_TESTS": "1"}
_OTHER = {"CUDA_VERSION": "13", "ENABLE_X64": "1", "HERMETIC_PYTHON_VERSION": "3.14-nogil"}
_CUDA, _ROCM = "run_bazel_test_cuda_non_rbe.sh", "run_bazel_test_rocm_rbe.sh"
_TPU, _ONE = {"TPU_CORES": "4", **_WHEEL}, "//tests:nn_test_gpu"
# The script leaves these to the workflow that calls it.
_ROCM_ARGUMENTS = (
    "--//jax:build_jaxlib=wheel --//jax:build_jax=wheel --repo_env=HERMETIC_PYTHON_VERSION=3.12"
)


def _wheel(artifact, script="build_artifacts.sh", **variables):
    return Job(f"{script} {artifact}", f"wheel build {artifact}", "simulated", variables, artifact)


JOBS = {
    "test-cuda-source": Job(_CUDA, "test", "cuda", {}),
    "test-cuda-prebuilt": Job(_CUDA, "test", "cuda", _PREBUILT),
    "test-cuda-13": Job(_CUDA, "test", "cuda", _PREBUILT | _OTHER),
    "test-cuda-wheel": Job(_CUDA, "test", "cuda", {**_WHEEL, "BUILD_ARTIFACT_WITH_RBE": "true"}),
    "test-cuda-targeted": Job(
        "run_bazel_cuda_targeted_tests.sh",
        f"test {_ONE}",
        "cuda",
        {"BAZEL_TARGETS": _ONE, "ENABLE_X64": "1"},
    ),
    "test-cuda-rbe-source": Job("run_bazel_test_cuda_rbe.sh", "test", "cuda", _REMOTE),
    "test-cuda-rbe-prebuilt": Job(
        "run_bazel_test_cuda_rbe.sh", "test", "cuda", _REMOTE | _PREBUILT
    ),
    "test-cpu-rbe": Job("run_bazel_test_cpu_rbe.sh", "test", "simulated", _REMOTE),
    "test-rocm-single": Job(
        f"{_ROCM} --config=single_gpu {_ROCM_ARGUMENTS}", "test", "rocm", _WHEEL
    ),
    "test-rocm-multi": Job(f"{_ROCM} --config=multi_gpu {_ROCM_ARGUMENTS}", "test", "rocm", _WHEEL),
    "test-tpu-presubmit": Job("run_bazel_test_tpu.sh", "test", "tpu", {"TPU_CORES": "4"}),
    "test-tpu-full": Job(
        "run_bazel_test_tpu.sh", "test", "tpu", {**_TPU, "RUN_FULL_TPU_TEST_SUITE": "1"}
    ),
    "wheel-jax": _wheel("jax"),
    "wheel-jaxlib": _wheel("jaxlib"),
    "wheel-jaxlib-prebuilt": _wheel("jaxlib", **_PREBUILT),
    "wheel-jaxlib-release": _wheel("jaxlib", ARTIFACT_TYPE="release", WHEEL_RC_VERSION="rc1"),
    "wheel-cuda-plugin": _wheel("jax-cuda-plugin"),
    "wheel-cuda-pjrt-rbe": _wheel(
        "jax-cuda-pjrt", ARTIFACT_TYPE="nightly", CUDA_VERSION="13", **_RBE
    ),
    "wheel-rocm-plugin": _wheel("jax-rocm-plugin", "build_rocm_artifacts.sh"),
    "wheel-rocm-pjrt": _wheel("jax-rocm-pjrt", "build_rocm_artifacts.sh"),
}
# JAX 0.9.2 has no script for ROCm wheels.
CASES = [(v, job) for v in VERSIONS for job in JOBS if not (v == "0.9.2" and "wheel-rocm" in job)]


class Difference(NamedTuple):
    job: str  # With the phase, as in test-tpu-full:multi.
    side: str  # "script" or "jaxci": the one that has the word.
    word: Word

    def __str__(self):
        return f"{self.job}: only {self.side} has {self.word}"

    def patterns(self, entry):
        """The patterns of an entry of the list that stand for this difference."""
        applies = any(fnmatchcase(self.job, jobs) for jobs in entry["jobs"])
        return [p for p in entry.get(self.side, []) if applies and self.word.matches(p)]


def unlisted(differences, known=KNOWN):
    return sorted({str(d) for d in differences if not any(map(d.patterns, known))})


def unused(differences, known=KNOWN):
    """The patterns of the list that stand for no difference."""
    found = []
    for entry in known:
        explained = [(d, pattern) for d in differences for pattern in d.patterns(entry)]
        used = {(d.side, pattern) for d, pattern in explained}
        found += [p for s in ("script", "jaxci") for p in entry.get(s, []) if (s, p) not in used]
        found += [j for j in entry["jobs"] if not any(fnmatchcase(d.job, j) for d, _ in explained)]
    return found


def fetch(version, directory):
    revision = {"main": "HEAD"}.get(version, f"jax-v{version}")
    if version == "newest":
        tags = subprocess.check_output(["git", "ls-remote", "--tags", JAX, "jax-v*"], text=True)
        revision = "jax-v" + max(re.findall(r"/jax-v([\d.]+)$", tags, re.MULTILINE), key=Version)
    source = GitRemote(JAX, "JAXCI_JAX_REMOTE", os.environ, directory)
    source.check_out(source.resolve(revision), directory, _READ)
    return directory


def compare(root, scratch, name):
    job = JOBS[name]
    variables = {"HERMETIC_PYTHON_VERSION": "3.12", **job.variables}
    variables = {f"JAXCI_{key}": value for key, value in variables.items()}
    if "-nogil" not in (root / "ci" / _CUDA).read_text():
        variables = {key: value.replace("-nogil", "t") for key, value in variables.items()}
    recorded = bazel_commands(root, scratch, f"ci/{job.script}".split(), variables)
    assert recorded, f"{job.script} ran no Bazel command"
    # The machine has every variable that the script hands to its tests by name.
    named = [v for arguments in recorded for v in values_of(arguments, "test_env") if "=" not in v]
    variables |= dict.fromkeys(named, "the-machines")
    path = install_nvidia_smi(scratch / "jaxci-bin", [H100] * 2)
    private = {"JAXCI_LOCK_DIR": scratch / "locks", "JAXCI_CACHE_DIR": scratch / "cache"}
    jaxci = Jaxci(root, PATH=path, HOME=scratch, JAXCI_ACCELERATOR=job.accelerator, **private)
    for inherited in ("LD_LIBRARY_PATH", *(n for n in jaxci.environment if "NCCL_" in n)):
        jaxci.environment.pop(inherited, None)
    plan = jaxci(*job.jaxci.split(), "--dry-run", **variables).stdout
    if job.artifact:
        (plan,) = [
            block for block in plan.split("\n\n") if block.startswith(f"# {job.artifact} for")
        ]
        recorded = recorded[-1:]  # A release candidate is built after the release.
    planned = [words for words in commands_of_plan(plan) if "--nobuild" not in words]
    planned = [Command(words, root, variables) for words in planned]
    differences = []
    for theirs in (Command(words, root, variables) for words in recorded):
        ours = next(command for command in planned if command.is_multi == theirs.is_multi)
        label = f"{name}:{'multi' if theirs.is_multi else 'single'}"
        differences += [Difference(label, "script", word) for word in theirs.lacking_in(ours)]
        differences += [Difference(label, "jaxci", word) for word in ours.lacking_in(theirs)]
    return differences


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return functools.cache(lambda version: fetch(version, tmp_path_factory.mktemp("jax")))


@pytest.fixture(scope="module")
def differences(checkout, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    return functools.cache(lambda version, job: compare(checkout(version), scratch, job))


@pytest.mark.parametrize(("version", "job"), CASES)
def test_each_difference_is_listed(differences, version, job):
    assert not (found := unlisted(differences(version, job))), "\n".join(found)


def test_all_that_is_listed_still_differs(differences):
    assert all(entry["reason"].strip() for entry in KNOWN)
    assert unused([each for case in CASES for each in differences(*case)]) == []


def rows():
    """From each script in the table of docs/moving-from-jax.md to what replaces it."""
    lines = re.findall(r"^\|(.*?)\|(.*)\|$", (ROOT / "docs/moving-from-jax.md").read_text(), re.M)
    return {
        script: jaxci.strip()
        for scripts, jaxci in lines
        for script in re.findall(r"`([\w/-]+\.(?:sh|py|yaml))\b", scripts)
    }


def scripts_of(root):
    found = [path for path in (root / "ci").rglob("*") if path.suffix in (".sh", ".py", ".yaml")]
    return {str(path.relative_to(root / "ci")) for path in found}


def uncovered(root):
    """The scripts that have no row, and those that jaxci is said to replace and no job compares."""
    documented, compared = rows(), {job.script.split()[0] for job in JOBS.values()}
    builds = re.compile(r"^\s*(bazel |python3? build/build\.py )", re.MULTILINE)
    return sorted(
        script
        for script in scripts_of(root) - compared
        if script not in documented
        or (builds.search((root / "ci" / script).read_text()) and documented[script][:4] != "none")
    ) + sorted(compared - documented.keys())


@pytest.mark.parametrize("version", VERSIONS)
def test_each_script_has_a_row_in_the_docs(checkout, version):
    assert uncovered(checkout(version)) == []


def test_each_row_is_for_a_script(checkout):
    assert rows().keys() - {s for v in VERSIONS for s in scripts_of(checkout(v))} == set()


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (f"ci/{_CUDA}", "--color=yes", "--test_env=NEW=x", "only script has --test_env=NEW=x"),
        (f"ci/{_CUDA}", "LOG_LEVEL=0", "LOG_LEVEL=2", "only script has --test_env=TF_CPP_MIN"),
        (f"ci/{_CUDA}", "//tests/pallas:gpu_tests", "//new:tests", "only script has //new:tests"),
        (f"ci/{_CUDA}", "--config=cuda_libraries_from_stubs", "", "include_cuda_libs=false"),
        (".bazelrc", "common:hermetic_cuda_umd ", "common:hermetic_cuda_umd --new ", "--new=true"),
    ],
    ids=["added", "changed", "target", "removed", "config"],
)
def test_a_change_upstream_is_noticed(checkout, tmp_path, file, old, new, expected):
    path = checkout("0.10.2") / file
    text = path.read_text()
    path.write_text(text.replace(old, new))
    try:
        found = unlisted(compare(checkout("0.10.2"), tmp_path, "test-cuda-prebuilt"))
    finally:
        path.write_text(text)
    assert expected in "\n".join(found)


def test_an_entry_that_no_longer_applies_is_noticed(differences):
    entry = {"jobs": ["test-cuda-*", "gone"], "script": ["--test_output=*", "--gone"]}
    assert unused(differences("0.10.2", "test-cuda-prebuilt"), [entry]) == ["--gone", "gone"]


def test_a_new_script_is_noticed(tmp_path):
    (fetch("0.10.2", tmp_path) / "ci/run_new.sh").write_text("pytest\n")
    (tmp_path / "ci/run_pytest_cpu.sh").write_text("bazel test //...\n")
    assert uncovered(tmp_path) == ["run_new.sh", "run_pytest_cpu.sh"]
