import os
import subprocess

import pytest

from jaxci.host.fetch import GitRemote
from jaxci.host.git import Git, describe, fault, state
from jaxci.host.worktree import Repository
from support.containers import OTHER_USER, give_away
from support.workspaces import commit, git
from support.xla import write

# Without the machine's settings, which may trust every directory.
PLAIN = {**os.environ, "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
def checkout(tmp_path):
    root = write(tmp_path / "it's here", {"inner/file": "one"})
    git(root, "init", "-qb", "main")
    return root, commit(root)


def test_commit_and_changes_are_recorded(tmp_path):
    assert describe(tmp_path, os.environ) == (None, False)
    git(tmp_path, "init", "-q")
    (tmp_path / "file").write_text("one")
    head = commit(tmp_path)
    (tmp_path / "untracked").touch()
    assert describe(tmp_path, os.environ) == (head, False)
    (tmp_path / "file").write_text("other")
    assert describe(tmp_path, os.environ) == (head, True)


@pytest.mark.parametrize("inside", [".", "inner"])
@pytest.mark.parametrize("everything", [True, False], ids=["all", "top"])
def test_another_users_checkout_is_read_and_not_written(checkout, tmp_path, inside, everything):
    root, head = checkout
    give_away(root, recursive=everything)
    assert subprocess.run(["git", "status"], cwd=root, env=PLAIN, capture_output=True).returncode
    index = (root / ".git/index").stat().st_ino
    os.utime(root / "inner/file", (1, 1))
    assert describe(root / inside, PLAIN) == (head, False)
    assert state(root / inside, PLAIN) == f"{head}\n"
    (root / "inner/file").write_text("two")
    assert describe(root / inside, PLAIN) == (head, True)
    assert "+two" in state(root / inside, PLAIN)
    repository = Repository(root / inside, PLAIN)
    assert (repository.top, repository.changes()) == (root, ["inner/file"])
    repository.copy_to(root / "cache/copy", head)
    assert (root / "cache/copy/inner/file").read_text() == "one"
    assert (root / ".git/index").stat().st_ino == index


@pytest.mark.parametrize("bare", [[], ["--bare"]], ids=["tree", "bare"])
def test_another_users_mirror_is_fetched_from(checkout, tmp_path, bare):
    root, head = checkout
    git(tmp_path, "clone", "-q", "--no-hardlinks", *bare, root, "a mirror")
    give_away(tmp_path / "a mirror")
    remote = GitRemote("a mirror", "VARIABLE", PLAIN, tmp_path)
    assert remote.resolve("main") == head
    (tmp_path / "copy").mkdir()
    remote.check_out(head, tmp_path / "copy", ["/inner"])
    assert (tmp_path / "copy/inner/file").read_text() == "one"


@pytest.mark.parametrize("inside", [".", "inner"])
def test_a_strangers_repository_in_a_shared_directory_is_not_trusted(checkout, caplog, inside):
    root, _ = checkout
    root.chmod(0o1777)
    give_away(root)
    give_away(root / ".git", user=OTHER_USER + 1)
    with caplog.at_level("INFO"):
        assert describe(root / inside, PLAIN) == (None, False)
    assert "is not recorded" in caplog.text
    assert "safe.directory" in fault(root / inside, PLAIN)
    assert not Git(root / inside, PLAIN).resolve("HEAD")


def test_a_commit_that_cannot_be_read_is_not_lost_in_silence(checkout, tmp_path, caplog):
    caplog.set_level("INFO")
    assert describe(tmp_path, PLAIN) == (None, False)
    assert (fault(tmp_path, PLAIN), caplog.text) == (None, "")
    describe(checkout[0], {"PATH": "/absent"})
    assert "is not recorded; git: cannot start git" in caplog.text
    # A linked work tree, in a container that has no mount of its repository.
    linked = write(tmp_path / "linked", {".git": "gitdir: /absent/worktrees/linked"})
    describe(linked, PLAIN)
    assert f"the commit of {linked} is not recorded" in caplog.text
    assert "repository" in fault(linked, PLAIN)
