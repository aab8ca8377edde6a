"""What is refused before a project's build starts."""

import os

import pytest

from jaxci.errors import UsageError
from jaxci.wheels.job import WheelBuildRequest, build_wheels, describe_build
from support.pep517 import ARTIFACT
from support.workspaces import commit, git
from support.xla import write

TABLE = "[wheels.artifacts.demo]\n"
PYTHON = {"JAXCI_HERMETIC_PYTHON_VERSION": "3.12"}
UNTESTED = WheelBuildRequest(test=False)


@pytest.fixture(autouse=True)
def pyproject(tmp_path):
    write(tmp_path, {"pyproject.toml": 'build-system.requires = ["hatchling>=2"]'})


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (TABLE, "either `target` or `project`"),
        (ARTIFACT + "target = '//:a'", "either `target` or `project`"),
        (ARTIFACT + "checks = ['//:a']", "`checks` is only for an artifact with a `target`"),
        (TABLE + "target = '//:a'\nenv.A = 'b'", "`env` is only for an artifact with a `project`"),
        (ARTIFACT + "env.'A=' = 'b'", "names of variables"),
        (ARTIFACT + "tools = ['fftw']", r"`fftw` is not in \[toolchain.conda\]"),
        (ARTIFACT + "tool = ['fftw']", "Did you mean `tools`"),
        ("wheels.artifacts.'../a'.project = '.'", "letters, digits and hyphens"),
        (TABLE + "project = 'absent'", "no pyproject.toml or setup.py in .*absent"),
        (TABLE + "project = '..'", "is outside"),
        (ARTIFACT + "[wheels.artifacts.b]\ntarget = '//:b'", "not in a Bazel workspace"),
        (ARTIFACT + "[toolchain.conda]\n'python-3.12' = ['python']", "no lock file"),
    ],
)
def test_a_wrong_declaration(configure, toml, message):
    with pytest.raises(UsageError, match=message):
        build_wheels(configure(toml, **PYTHON), UNTESTED)


def test_what_only_bazel_could_honour_is_not_ignored(configure):
    with pytest.raises(UsageError, match="are for Bazel"):
        build_wheels(configure(ARTIFACT), WheelBuildRequest(flags=["--copt=-O0"]))
    with pytest.raises(UsageError, match="An XLA is named"):
        build_wheels(configure(ARTIFACT, JAXCI_XLA_COMMIT="a" * 40), UNTESTED)


def test_a_python_without_any_lock_file_is_not_taken_from_the_host(configure):
    with pytest.raises(UsageError, match=r"nor jaxci has a lock file for python-3\.99"):
        build_wheels(configure(ARTIFACT, JAXCI_HERMETIC_PYTHON_VERSION="3.99"), UNTESTED)


def test_a_stale_lock_of_the_build_requirements(configure, tmp_path):
    write(tmp_path, {"tools/locks/build-demo-3.12.lock": "hatchling==1.0"})
    with pytest.raises(UsageError, match=r"pyproject.toml requires hatchling>=2, and it has 1\.0"):
        build_wheels(configure(ARTIFACT, **PYTHON), UNTESTED)


def test_a_release_is_refused_if_a_submodule_has_changes(configure, tmp_path):
    config = configure(ARTIFACT, JAXCI_ARTIFACT_TYPE="release", PATH=os.environ["PATH"])
    for repository in (write(tmp_path / "vendor", {"a.c": ""}), tmp_path):
        git(repository, "init", "-q")
        commit(repository)
    describe_build(config, UNTESTED)
    write(tmp_path, {"vendor/a.c": "int changed;"})
    with pytest.raises(UsageError, match="this has changes: vendor"):
        describe_build(config, UNTESTED)


@pytest.mark.parametrize("checked", ["true", "false"])
def test_cmake_is_told_the_gpus_unless_the_project_has_its_own_list(configure, checked):
    toml = f"{ARTIFACT}accelerator = 'cuda'\ncheck_architectures = {checked}"
    plan = describe_build(configure(toml, **PYTHON), UNTESTED)
    assert ("CUDAARCHS=80-real;89-real;90-real;90-virtual" in plan) == (checked == "true")


def test_a_dry_run_fills_placeholders_and_hides_secrets(configure):
    toml = ARTIFACT + "config_settings.cuda = '{cuda_version}'\nenv.A_TOKEN = 'hunter22'"
    plan = describe_build(configure(toml, JAXCI_CUDA_VERSION=13, **PYTHON), UNTESTED)
    assert "A_TOKEN=REDACTED uv build --wheel --config-setting=cuda=13" in plan
