"""Presets and `jaxci init`."""

import os
import re

import pytest
import yaml

from support import ROOT
from support.xla import snapshot, write

JAX = {
    "WORKSPACE": "",
    ".bazelrc": "common:ci_linux_x86_64 --copt=-mavx\ncommon:ci_linux_x86_64_cuda --define=a=b\n",
    "jax/version.py": "",
    "jaxlib/jax.bzl": "",
    "tests/BUILD": "",
    "build/requirements_lock_3_9.txt": "",
    "build/requirements_lock_3_14_ft.txt": "",
}


def test_a_jax_checkout_needs_no_settings_file(jaxci, tmp_path):
    write(tmp_path, JAX)
    variables = {"JAXCI_HERMETIC_PYTHON_VERSION": "3.14t", "JAXCI_BUILD_JAXLIB": "wheel"}
    plan = jaxci("test", "--dry-run", **variables).stdout
    for word in ("//tests:cpu_tests", "VERSION=3.14-ft", "freethreaded=yes", "build_jaxlib=wheel"):
        assert word in plan
    cuda = jaxci("build", "--dry-run", JAXCI_ACCELERATOR="cuda").stdout
    assert "--config=ci_linux_x86_64_cuda " in cuda
    assert "//tests:gpu_tests" in cuda


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (
            {"JAXCI_ACCELERATOR": "cuda", "JAXCI_CUDA_VERSION": 13},
            "needs --config=ci_linux_x86_64_cuda13",
        ),
        ({"JAXCI_HERMETIC_PYTHON_VERSION": "3.8"}, "Use 3.9, 3.14-ft."),
        ({"JAXCI_BUILD_JAXLIB": "false", "JAXCI_CLONE_MAIN_XLA": 1}, "would not run"),
    ],
)
def test_what_the_checkout_cannot_do_is_refused(jaxci, tmp_path, variables, message):
    write(tmp_path, JAX)
    assert message in jaxci("build", "--dry-run", status=2, **variables).stderr


def test_a_settings_file_extends_the_preset_only_if_it_says_so(jaxci, tmp_path):
    own = '[test]\ntargets = ["//mine"]\nflags = ["--mine"]\n'
    write(tmp_path, JAX | {"jaxci.toml": own})
    assert "JAX_SKIP_SLOW" not in jaxci("test", "--dry-run").stdout
    write(tmp_path, {"jaxci.toml": f'extends = "jax"\n{own}'})
    plan = jaxci("test", "--dry-run").stdout
    assert plan.index("JAX_SKIP_SLOW") < plan.index("--mine") < plan.index("//mine")
    assert "//tests:" not in plan


@pytest.mark.parametrize(
    ("files", "script", "command"),
    [
        ({"MODULE.bazel": ""}, "run_bazel_test_gpu.sh", ["test", "--dry-run"]),
        (JAX, "run_bazel_test_cpu.sh", ["test", "--dry-run"]),
        ({"tests/test_x.py": ""}, "run_jax_testsuite.sh", ["config"]),
        ({"README.md": ""}, "run_bazel_test_gpu.sh", ["test", "--dry-run"]),
    ],
    ids=["bazel", "jax", "pytest", "empty"],
)
def test_init_adds_what_is_missing_and_overwrites_nothing(jaxci, tmp_path, files, script, command):
    root = write(tmp_path / "project", files)
    before = snapshot(root)
    jaxci("init", cwd=root)
    assert before.items() <= snapshot(root).items()
    assert os.access(root / "ci" / script, os.X_OK)
    jaxci(*command, cwd=root)
    (root / "ci" / script).write_text("mine")
    assert f"kept the existing ci/{script}" in jaxci("init", cwd=root).stderr
    assert (root / "ci" / script).read_text() == "mine"


def test_init_leaves_an_unknown_project_alone(jaxci, tmp_path):
    write(tmp_path, {"Makefile": ""})
    assert "is not empty" in jaxci("init", status=2).stderr
    assert list(snapshot(tmp_path)) == ["Makefile"]


def as_for_a_fork(workflow):
    """GitHub gives such a run no variables or secrets, so each `||` takes its right side."""
    text = re.sub(r"\b(vars|secrets)\.\w+ \|\| ", "", workflow.read_text())
    assert not re.search(r"\b(vars|secrets)\.", text)
    return yaml.safe_load(re.sub(r"\$\{\{ (?:fromJSON\('(.*)'\)|('.*')) \}\}", r"\1\2", text))


def test_the_workflows_need_no_variable(jaxci, tmp_path):
    image = f"registry.example:5000/gpu@sha256:{'0' * 64}"
    options = [f"--jaxci=owner/jaxci@{'a' * 40}", "--runner= l4-x4 ", f"--image={image}"]
    assert "do not reach forks" not in jaxci("init", "--github", *options).stderr
    workflows = list(tmp_path.glob(".github/workflows/*"))
    assert len(workflows) == 3
    for path in workflows:
        yaml.safe_load(path.read_text())
        workflow = as_for_a_fork(path)
        assert workflow["env"] == {"HARNESS_REPOSITORY": "owner/jaxci", "HARNESS_COMMIT": "a" * 40}
        (job,) = [job for job in workflow["jobs"].values() if "container" in job]
        assert (job["runs-on"], job["container"]["image"]) == ("l4-x4", image)
    assert "do not reach forks" in jaxci("init", "--github", "new").stderr


def test_our_own_presubmit_needs_no_variable():
    jobs = as_for_a_fork(ROOT / ".github/workflows/presubmit.yml")["jobs"]
    assert {job["runs-on"] for job in jobs.values()} == {"ubuntu-latest", "linux-gpu"}


def test_only_the_checkout_of_jaxci_gets_its_token():
    for path in (ROOT / "jaxci/templates/github").iterdir():
        jobs = yaml.safe_load(path.read_text())["jobs"].values()
        inputs = [step.get("with", {}) for job in jobs for step in job["steps"]]
        checkouts = [given for given in inputs if "repository" in given]
        assert len(checkouts) == len(jobs) == path.read_text().count("secrets.JAXCI_TOKEN")
        assert all("JAXCI_TOKEN" in c["token"] and not c["persist-credentials"] for c in checkouts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--github", "--jaxci=owner/jaxci@main"], "all 40 digits"),
        (["--github", "--runner=it's"], "one label"),
        (["--github", "--image="], "NAME:TAG"),
        (["--runner=gpu"], "Add --github"),
    ],
)
def test_a_bad_option_for_the_workflows_writes_nothing(jaxci, tmp_path, options, message):
    assert message in jaxci("init", "new", *options, status=2).stderr
    assert not (tmp_path / "new").exists()
