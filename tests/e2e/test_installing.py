"""Ways to reach jaxci other than this checkout's scripts."""

import hashlib

import pytest

from support import ROOT
from support.bazelisk import install_bazelisk
from support.containers import hidden_directory
from support.installing import install_jaxci
from support.new_workspace import CASES
from support.processes import Jaxci
from support.workspaces import Results, commit, git


@pytest.fixture
def venv():
    with hidden_directory() as directory:
        yield directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_jaxci_tests_another_workspace(workspace, tmp_path, venv, source):
    install_jaxci(venv, tmp_path, source)
    installed = Jaxci(workspace.root, [venv / "bin/jaxci"], **workspace.jaxci.environment)
    assert Results(workspace.results, installed("test")).document["counts"]["passed"] == 4
    if source == "wheel":
        assert_a_new_workspace_passes(installed, tmp_path / "new")


def assert_a_new_workspace_passes(installed, directory):
    installed("init", directory)
    git(directory, "init", "-q")
    commit(directory)
    path = f"{installed.program[0].parent}:{installed.environment['PATH']}"
    variables = {"PATH": path, "JAXCI_BAZEL_OUTPUT_BASE": directory.with_name("output")}
    run = Jaxci(directory, (), **installed.environment | variables)
    try:
        run("ci/run_bazel_test_cpu.sh")
        assert "1 of 1 benchmark ran" in run("jaxci", "bench", "run", "--processes=1").stdout
        run("jaxci", "wheel", "build")
    finally:
        run("jaxci", "bazel", "clean", "--expunge")
    assert Results(directory / "test-artifacts").outcomes == CASES
    assert len(list(directory.glob("dist/my_kernels-*-manylinux_2_28_x86_64.whl"))) == 1
    assert len(list(directory.glob("test-artifacts/**/report.html"))) == 3


def test_jaxci_bazel_passes_arguments_and_status_through(workspace):
    expression = "attr(name, '^(pass|a  b --version)$', //good/...)"
    assert workspace.jaxci("bazel", "query", expression).stdout == "//good:pass\n"
    workspace.jaxci("bazel", "query", "//absent:all", status=7)


def test_a_version_that_cannot_be_installed_lists_those_that_can(jaxci):
    result = jaxci("bazel", "version", status=2, USE_BAZEL_VERSION="7.0.99", PATH="/absent")
    assert "USE_BAZEL_VERSION asks for Bazel 7.0.99" in result.stderr
    assert "7.7.1" in result.stderr


def test_real_bazelisk_hands_over_to_the_wrapper_without_looping(tmp_path):
    bazelisk = install_bazelisk(tmp_path)
    direct = Jaxci(ROOT, ["tools/bazel"])
    assert "7.7.1" in (version := direct("--version").stdout)
    # bazelisk wants a Bazel of its own before it hands over. This one must never run.
    (tmp_path / "unused").write_text("#!/bin/sh\nexit 99\n")
    (tmp_path / "unused").chmod(0o755)
    cached = tmp_path / "home/downloads"
    digest = hashlib.sha256((tmp_path / "unused").read_bytes()).hexdigest()
    (cached / "metadata/bazelbuild").mkdir(parents=True)
    (cached / "metadata/bazelbuild/bazel-7.7.1-linux-x86_64").write_text(digest)
    (cached / f"sha256/{digest}/bin").mkdir(parents=True)
    (tmp_path / "unused").rename(cached / f"sha256/{digest}/bin/bazel")
    path = f"{bazelisk.parent}:{direct.environment['PATH']}"
    result = Jaxci(ROOT, [bazelisk], PATH=path, BAZELISK_HOME=tmp_path / "home")("--version")
    assert result.stdout == version
    assert f"trying {bazelisk}" in result.stderr
