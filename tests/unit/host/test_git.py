import os
import subprocess

from jaxci.host.git import describe


def test_commit_and_changes_are_recorded(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)

    assert describe(tmp_path, os.environ) == (None, False)
    git("init", "-q")
    (tmp_path / "file").write_text("one")
    git("add", "file")
    git("commit", "-qm", "Add a file")
    commit = git("rev-parse", "HEAD").strip()
    (tmp_path / "untracked").touch()
    assert describe(tmp_path, os.environ) == (commit, False)
    (tmp_path / "file").write_text("other")
    assert describe(tmp_path, os.environ) == (commit, True)
