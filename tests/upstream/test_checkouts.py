"""The presets, pins and patches of real JAX and XLA. It fetches them; see docs/contributing.md."""

import json
import os
import re
import shlex
import subprocess
from collections import Counter

import pytest

from jaxci.bazel.flags import values_of
from jaxci.bazel.rc import RcFiles
from jaxci.config.load import load_config
from jaxci.host.fetch import GitRemote
from jaxci.xla.configure import configure
from support.device_tools import H100, install_nvidia_smi

JAX = os.environ.get("JAXCI_JAX_REMOTE", "https://github.com/jax-ml/jax")
XLA = os.environ.get("JAXCI_XLA_REMOTE", "https://github.com/openxla/xla")
XLA_OF_JAX_0_10_2 = "5a9e73cbd92530cac2ac36f4736a774b2412afe2"
WITH_PRESET = ["0.5.0", "0.5.3", "0.6.2", "0.7.0", "0.7.2", "0.8.2", "0.9.2", "0.10.2", "0.11.0"]
_READ = ["/*", "!/*/", "*.bzl", "BUILD*", "*.patch", "*lock*.txt", "/ci/", "/jax/version.py"]


def fetch(remote, revision, directory, *more):
    source = GitRemote(remote, "the remote", os.environ, directory)
    source.check_out(source.resolve(revision), directory, [*_READ, *more])


@pytest.fixture
def machine(jaxci, tmp_path_factory):
    path = install_nvidia_smi(tmp_path_factory.mktemp("bin"), [H100] * 2)
    jaxci.environment |= {"PATH": path, "JAXCI_XLA_REMOTE": XLA}
    jaxci.environment["JAXCI_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))
    return jaxci


def assert_all_exists(root, plan, extra_rc=()):
    words = shlex.split(plan.replace("\\\n", ""), comments=True)
    assert values_of(words, "config")
    assert RcFiles(root, {}, extra_rc).undefined("test", words) == []
    labels = [re.match(r"(?:--)?//([\w/]*?)(?::(\w+)|/\.\.\.)", word) for word in words]
    assert any(labels)
    for package, name in {label.groups() for label in labels if label}:
        text = "".join(path.read_text() for path in (root / package).glob("BUILD*"))
        suites = re.search(
            r"^jax_\w*generate_backend_suites\((.*?)\)", text, re.MULTILINE | re.DOTALL
        )
        backend = (name or "").removesuffix("_tests")
        is_suite = suites and backend != name and (not suites[1] or f'"{backend}"' in suites[1])
        # This macro makes one target for each backend.
        stem = re.sub(r"_(cpu|gpu|tpu)$", "", name or "")
        is_of_macro = stem != name and f'jax_multiplatform_test(\n    name = "{stem}"' in text
        is_declared = is_suite or is_of_macro or f'name = "{name}"' in text
        assert is_declared or not name, f"//{package}:{name}"
    for setting in values_of(words, "repo_env"):
        name, _, value = setting.partition("=")
        if name == "HERMETIC_PYTHON_VERSION":
            assert f'"{value}": ' in (root / "WORKSPACE").read_text()
        elif name.startswith("ML_WHEEL"):
            assert name in (root / "build/build.py").read_text()
        else:
            assert any(name in path.read_text() for path in root.glob("*.bazelrc")), name


@pytest.mark.parametrize("version", ["0.4.14", "0.4.30", *WITH_PRESET])
def test_the_pins_agree_and_the_patches_apply(machine, version):
    fetch(JAX, f"jax-v{version}", machine.cwd)
    found = json.loads(machine("xla", "check", "--json").stdout)
    (live,) = [pin for pin in found["pins"] if pin["live"]]
    assert live["commit"] in (machine.cwd / live["place"].partition(":")[0]).read_text()
    assert len(found["patches"]) == len(list(machine.cwd.glob("third_party/xla/*.patch")))


@pytest.mark.parametrize("version", WITH_PRESET)
def test_all_that_a_jax_plan_names_exists(machine, version):
    fetch(JAX, f"jax-v{version}", machine.cwd)
    for accelerator in ("cuda", "simulated"):
        for command in ("test", "build"):
            plan = machine(command, "--dry-run", JAXCI_ACCELERATOR=accelerator).stdout
            assert_all_exists(machine.cwd, plan)
    has_13 = "cuda13" in (machine.cwd / ".bazelrc").read_text()
    cuda_13 = {"JAXCI_ACCELERATOR": "cuda", "JAXCI_CUDA_VERSION": 13}
    assert "cuda13" in str(machine("test", "--dry-run", status=0 if has_13 else 2, **cuda_13))


@pytest.mark.parametrize(("accelerator", "cuda"), [("cuda", 12), ("cuda", 13), ("simulated", 12)])
def test_all_that_an_xla_plan_names_exists(machine, accelerator, cuda):
    fetch(XLA, XLA_OF_JAX_0_10_2, machine.cwd, "/build_tools/configure/")
    variables = {"JAXCI_ACCELERATOR": accelerator, "JAXCI_CUDA_VERSION": cuda}
    assert_all_exists(machine.cwd, machine("test", "--dry-run", **variables).stdout)
    target = "//xla/backends/gpu/tests:gpu_atomic_test"
    plan = machine("xla", "build", "--test", "--dry-run", target, **variables).stdout
    arguments = re.search(r"configure\.py (.*)", plan)[1]
    rc = configure(load_config(machine.environment, machine.cwd), shlex.split(arguments))
    assert ("cuda_nvcc" in rc.read_text()) == (accelerator == "cuda")
    assert_all_exists(machine.cwd, f"{plan} --config=warnings", [rc])
    assert not (machine.cwd / "xla_configure.bazelrc").exists()


@pytest.mark.parametrize("version", WITH_PRESET[2:])
def test_all_that_a_wheel_plan_names_exists(machine, version):
    fetch(JAX, f"jax-v{version}", machine.cwd, "/build/build.py")
    plan = machine("wheel", "build", "--dry-run", "--python-version=3.12,3.13").stdout
    titles = re.findall(r"^# (\S+) for Python", plan, re.MULTILINE)
    assert Counter(titles) == {"jax": 1, "jaxlib": 2, "jax-cuda-plugin": 2, "jax-cuda-pjrt": 1}
    assert_all_exists(machine.cwd, plan)


def test_released_wheels_pass_the_audit(jaxci, tmp_path):
    names = ["jaxlib==0.10.2", "jax-cuda12-plugin==0.10.2", "numpy", "ml_dtypes"]
    pip = ["pip", "download"]
    subprocess.run([*pip, "--no-deps", "--only-binary=:all:", *names], cwd=tmp_path, check=True)
    assert jaxci("wheel", "audit", *tmp_path.glob("*.whl")).stdout.count("passed") == 4


@pytest.mark.parametrize(
    ("remote", "revision"), [(JAX, "jax-v0.6.2"), (JAX, "jax-v0.11.0"), (XLA, XLA_OF_JAX_0_10_2)]
)
def test_a_remote_plan_uses_the_projects_configs_and_the_named_executor(machine, remote, revision):
    fetch(remote, revision, machine.cwd)
    variables = {"JAXCI_BUILD_ARTIFACT_WITH_RBE": 1, "JAXCI_REMOTE_EXECUTOR": "grpc://127.0.0.1:9"}
    for accelerator in ("cuda", "simulated"):
        plan = machine("build", "--dry-run", JAXCI_ACCELERATOR=accelerator, **variables).stdout
        assert_all_exists(machine.cwd, plan)
        flags = RcFiles(machine.cwd, {}).effective("build", shlex.split(plan.replace("\\\n", "")))
        assert any(name.startswith("rbe_linux") for name in values_of(flags, "config"))
        assert values_of(flags, "remote_executor")[-1] == "grpc://127.0.0.1:9"
        assert values_of(flags, "bes_backend")[-1] == ""
