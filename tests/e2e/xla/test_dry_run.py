"""No command's --dry-run writes a file: in the repository, its results, the cache or XLA's tree."""

import shutil

import pytest

from support import ROOT
from support.workspaces import commit, git
from support.xla import write

COMMANDS = {
    "build": [],
    "github comment": ["--base=" + "a" * 40, "--head=" + "b" * 40, "--results-dir=test-artifacts"],
    "test": [],
    "wheel build": [],
    "xla build": ["--test"],
}


def state(root):
    """The times show a file that was written again with the same bytes, or made and removed."""
    return {path: path.lstat().st_mtime_ns for path in (root, *root.rglob("*"))}


@pytest.fixture
def used(pinning, upstream, tmp_path):
    """A repository that holds earlier results, its cache and a tree of XLA, as in a CI job."""
    root = pinning.cwd
    results = {".jaxci-files": "junit.xml\n", "junit.xml": "<testsuites/>"}
    for directory in ("test-artifacts", "test-artifacts/wheels"):
        write(root / directory, results)
    write(root, {"jaxci.toml": '[wheels.artifacts.plugin]\ntarget = "//:wheel"\n'})
    git(root, "init", "-q")
    commit(root)
    shutil.copytree(upstream.root, root / "own", symlinks=True)
    pinning.environment["JAXCI_CACHE_DIR"] = str(root / "cache")
    return pinning


def test_every_command_with_a_dry_run_is_listed():
    lines = (ROOT / "tests/unit/cli/interface.txt").read_text().splitlines()
    found = {line for line in lines if line.endswith(" --dry-run")}
    assert found == {f"jaxci {command} --dry-run" for command in COMMANDS}


@pytest.mark.parametrize("command", COMMANDS)
def test_nothing_is_written(used, command):
    before = state(used.cwd)
    patched_tree = {"JAXCI_XLA_GIT_DIR": "own", "JAXCI_XLA_APPLY_PATCHES": 1}
    for variables in ({}, {"JAXCI_CLONE_MAIN_XLA": 1}, patched_tree):
        assert used(*command.split(), "--dry-run", *COMMANDS[command], **variables).stdout
    used(*command.split(), "--dry-run", "--no-such-flag", status=2)
    assert state(used.cwd) == before


def test_a_build_is_planned_from_the_tree_if_that_is_there(pinning, upstream):
    def plan():
        return pinning("xla", "build", "--dry-run", "--backend=cuda").stdout

    assert f"# XLA {upstream.pinned} (the pin)\n# It is not fetched yet" in plan()
    tree = pinning("toolchain", "xla", JAXCI_XLA_APPLY_PATCHES=0).stdout.strip()
    assert f"cd {tree}\n" in plan()
    assert "not fetched yet" not in plan()
