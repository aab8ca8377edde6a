"""Holds the XLA preset against XLA's own CI, and reads the pins of real projects.

Each difference from `build_tools/ci/build.py` is fixed, or stands in xla_ci_differences.toml.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import pytest

from jaxci.bazel.flags import values_of
from jaxci.bazel.rc import RcFiles
from jaxci.host.fetch import GitRemote
from support.device_tools import H100, install_nvidia_smi
from support.processes import Jaxci
from support.workspaces import git
from support.xla import write

JAX = os.environ.get("JAXCI_JAX_REMOTE", "https://github.com/jax-ml/jax")
XLA = os.environ.get("JAXCI_XLA_REMOTE", "https://github.com/openxla/xla")
JAX_REVISIONS = ["jax-v0.9.2", "jax-v0.10.2", "jax-v0.11.0", "HEAD"]
# Ours, XLA's, and the accelerator, compute capability and phase that XLA's has.
JOBS = {
    "cpu": ("XLA_LINUX_X86_CPU_GITHUB_ACTIONS", "simulated", "", "single"),
    "cuda-single": ("XLA_LINUX_X86_GPU_L4_GITHUB_ACTIONS", "cuda", "7.5", "single"),
    "cuda-multi": ("XLA_LINUX_X86_GPU_8X_H100_GITHUB_ACTIONS", "cuda", "9.0", "multi"),
}
DIFFERENCES = tomllib.loads(Path(__file__).with_name("xla_ci_differences.toml").read_text())
_JAX_FILES = ["/*", "!/*/", "*.bzl", "/third_party/xla/"]
_XLA_FILES = ["/*", "!/*/", "/xla/BUILD", "/build_tools/"]
_BY_NAME = ("--repo_env", "--action_env", "--test_env", "--define")


def fetch(remote, revision, directory, patterns):
    source = GitRemote(remote, "the remote", os.environ, directory)
    source.check_out(source.resolve(revision), directory, patterns)
    return directory


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jaxci")
    return Jaxci(
        directory,
        PATH=install_nvidia_smi(directory / "bin", [H100] * 2),
        JAXCI_CACHE_DIR=directory / "cache",
        JAXCI_LOCK_DIR=directory / "locks",
        JAXCI_JAX_REMOTE=JAX,
        JAXCI_XLA_REMOTE=XLA,
    )


@pytest.fixture(scope="module")
def jax(tmp_path_factory):
    return {r: fetch(JAX, r, tmp_path_factory.mktemp("jax"), _JAX_FILES) for r in JAX_REVISIONS}


@pytest.fixture(scope="module")
def xla(run, jax, tmp_path_factory):
    """The XLA that each revision of JAX pins, and XLA's main."""
    commits = {name: live_pin(run, root)["commit"] for name, root in jax.items()} | {"main": "main"}
    return {
        n: fetch(XLA, c, tmp_path_factory.mktemp("xla"), _XLA_FILES) for n, c in commits.items()
    }


def live_pin(run, root):
    pins = json.loads(run("xla", "show", "--json", cwd=root).stdout)["pins"]
    (pin,) = [pin for pin in pins if pin["live"]]
    return pin


def commands_of(script):
    lines = [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]
    return [words[words.index("bazel") + 1 :] for words in lines if "bazel" in words[:2]]


def meaning(root, command):
    """Its targets and flags, with configs expanded, the last value of each, and one tag a flag."""
    end = command.index("--")
    words, values = iter(RcFiles(root, {}).effective("test", command[1:end])), {}
    for word in words:
        word = f"{word}={next(words)}" if word in (*_BY_NAME, "--copt", "--config") else word
        name, _, value = word.partition("=")
        if name.endswith("_tag_filters"):
            values[name] = [f"{name}={tag}" for tag in value.split(",")]
        elif name in _BY_NAME:
            values[name, value.partition("=")[0]] = [word]
        elif name != "--config":
            values[word if name.endswith(("opt", "features")) else name] = [word]
    return {word for each in values.values() for word in each} | set(command[end + 1 :])


def differences(run, root, job):
    """Yields ("xla", flag) or ("jaxci", flag) for what only that side has."""
    build, accelerator, capability, phase = JOBS[job]
    script = [sys.executable, "-B", "build_tools/ci/build.py", "--dump_commands"]
    dumped = subprocess.run(script, cwd=root, check=True, capture_output=True, text=True).stdout
    block = dumped.split(f"# BEGIN BuildType.{build}\n")[1].partition("# END")[0]
    (command,) = [words for words in commands_of(block) if words[0] == "test"]
    theirs = meaning(root, command)
    cuda = re.search(r"HERMETIC_CUDA_VERSION=(\d+)", " ".join(theirs))
    plan = run(
        "test",
        "--dry-run",
        cwd=root,
        JAXCI_ACCELERATOR=accelerator,
        JAXCI_CUDA_COMPUTE_CAPABILITIES=capability,
        JAXCI_CUDA_VERSION=cuda and cuda[1],
        JAXCI_BUILD_ARTIFACT_WITH_RBE=1,
    )
    _, single, multi = commands_of(plan.stdout)
    ours = meaning(root, single if phase == "single" else multi)
    yield from (("xla", word) for word in theirs - ours)
    yield from (("jaxci", word) for word in ours - theirs)


def test_each_difference_from_xlas_ci_has_a_reason(run, xla):
    found = {
        (job, side, word, name)
        for name, root in xla.items()
        for job in JOBS
        for side, word in differences(run, root, job)
    }
    explained, unused = set(), []
    for entry in DIFFERENCES["difference"]:
        assert entry["reason"]
        for side, pattern in [(s, p) for s in ("xla", "jaxci") for p in entry.get(s, ())]:
            of_jobs = [f for f in found if fnmatchcase(f[0], entry["jobs"]) and f[1] == side]
            matched = {f for f in of_jobs if fnmatchcase(f[2], pattern)}
            explained |= matched
            unused += [] if matched else [pattern]
    unexplained = sorted({" ".join(difference[:3]) for difference in found - explained})
    assert not unexplained, "\n".join(unexplained)
    assert not unused


@pytest.mark.parametrize("version", ["12", "13"])
@pytest.mark.parametrize("remote", [0, 1])
@pytest.mark.parametrize("command", [["test"], ["xla", "build"]], ids=" ".join)
def test_the_cuda_version_is_the_one_asked_for(run, xla, command, remote, version):
    variables = {"JAXCI_CUDA_VERSION": version, "JAXCI_BUILD_ARTIFACT_WITH_RBE": remote}
    for name, root in xla.items():
        last = commands_of(run(*command, "--dry-run", cwd=root, **variables).stdout)[-1]
        # configure.py's rc file starts with this config.
        flags = meaning(root, ["test", "--config=cuda_nvcc", *last[last.index(command[-1]) + 1 :]])
        assert any(f.startswith(f"--repo_env=HERMETIC_CUDA_VERSION={version}.") for f in flags), (
            name
        )
        assert "--repo_env=HERMETIC_CUDA_COMPUTE_CAPABILITIES=sm_90" in flags, name


def test_the_memory_limit_is_that_of_xlas_wrapper(run, xla):
    for name, root in xla.items():
        wrapper = (root / "build_tools/ci/parallel_gpu_execute.sh").read_text()
        limit = re.search(r"TF_PER_DEVICE_MEMORY_LIMIT_MB:-(\d+)", wrapper)[1]
        plan = commands_of(run("test", "--dry-run", cwd=root).stdout)[-1]
        assert f"--test_env=TF_PER_DEVICE_MEMORY_LIMIT_MB={limit}" in plan, name


def test_rocm_leaves_out_the_tests_that_xlas_script_does(run, xla):
    for name, root in xla.items():
        script = ["bash", "build_tools/rocm/rocm_tag_filters.sh"]
        theirs = subprocess.run(script, cwd=root, check=True, capture_output=True, text=True).stdout
        plan = commands_of(run("test", "--dry-run", cwd=root, JAXCI_ACCELERATOR="rocm").stdout)[0]
        ours = values_of(plan, "test_tag_filters")[-1]
        assert set(theirs.strip().split(",")) - set(ours.split(",")) == set(), name


@pytest.mark.parametrize("revision", JAX_REVISIONS)
def test_show_and_check_agree_with_jaxs_files(run, jax, revision):
    root, pin = jax[revision], live_pin(run, jax[revision])
    written = (root / "third_party/xla/revision.bzl").read_text()
    assert f'XLA_COMMIT = "{pin["commit"]}"\nXLA_SHA256 = "{pin["sha256"]}"' in written
    found = json.loads(run("xla", "check", "--json", cwd=root).stdout)
    assert {p["commit"] for p in found["pins"]} == {pin["commit"]}
    listed = {str(path.relative_to(root)) for path in root.glob("third_party/xla/*.patch")}
    assert {p["patch"]: p["state"] for p in found["patches"]} == dict.fromkeys(listed, "applies")


@pytest.mark.parametrize(("old", "new"), [*pairwise(JAX_REVISIONS), ("HEAD", "jax-v0.11.0")])
def test_a_bump_writes_what_jax_wrote(run, jax, tmp_path, old, new):
    root, pin = fetch(JAX, old, tmp_path, _JAX_FILES), live_pin(run, jax[new])
    bump = ["xla", "bump", pin["commit"], "--sha256", pin["sha256"]]
    first = run.start(*bump, cwd=root)
    conflicts = re.findall(r"conflicts +(\S+):", first.communicate()[0])
    assert first.returncode == (3 if conflicts else 0)
    if conflicts:  # Upstream went on to change those lines. A person would drop them.
        assert git(root, "status", "--porcelain") == ""
        run(*bump, *(f"--drop={name}" for name in conflicts), cwd=root)
    for name, pattern in {
        "third_party/xla/revision.bzl": r"(?m)^XLA_.*",
        "MODULE.bazel": r'(?s)module_name = "xla",.*?\n\)',
    }.items():
        ours, theirs = (re.findall(pattern, (r / name).read_text()) for r in (root, jax[new]))
        assert ours == theirs != []
    run("xla", "check", cwd=root)


@pytest.mark.parametrize("revision", JAX_REVISIONS)
def test_a_workspace_that_calls_jaxs_macro_has_jaxs_pin(run, jax, tmp_path, revision):
    commit, own = git(jax[revision], "rev-parse", "HEAD"), live_pin(run, jax[revision])
    workspace = f"""\
        git_repository(name = "jax", commit = "{commit}", remote = "{JAX}")
        load("@jax//third_party/xla:workspace.bzl", jax_xla_workspace = "repo")
        jax_xla_workspace()
    """
    pin = live_pin(run, write(tmp_path, {"WORKSPACE": workspace}))
    assert (pin["commit"], pin["origin"]) == (own["commit"], f"@jax at {commit}")
    assert pin["patches"] == [f"@jax//{name}" for name in own["patches"]]
    run("xla", "check", cwd=tmp_path)


@pytest.mark.parametrize(
    ("project", "commit", "origin", "patches"),
    [
        # It loads JAX's constants in a macro with parameters.
        ("EnzymeAD/Enzyme-JAX", "5850518becdf44749d3e5ea3dcb35f19a319dd32", "@jax at cec06d11", 3),
        # It has Bazel run `patch -l`.
        ("pytorch/xla", "41398bfff334fc8d3b1c00be6ea8cc5411f6d6bf", "", 2),
    ],
)
def test_the_pin_of_another_project_is_read_and_its_patches_apply(
    run, tmp_path, project, commit, origin, patches
):
    files = ["/*", "!/*/", "*.bzl", "*.patch", "*.diff"]
    fetch(f"https://github.com/{project}", commit, tmp_path, files)
    found = json.loads(run("xla", "check", "--json", cwd=tmp_path).stdout)
    assert found["pins"][0]["origin"][:16] == origin
    assert [patch["state"] for patch in found["patches"]] == ["applies"] * patches
