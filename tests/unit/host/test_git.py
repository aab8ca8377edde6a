import os

from jaxci.host.git import describe
from support.workspaces import commit, git


def test_commit_and_changes_are_recorded(tmp_path):
    assert describe(tmp_path, os.environ) == (None, False)
    git(tmp_path, "init", "-q")
    (tmp_path / "file").write_text("one")
    head = commit(tmp_path)
    (tmp_path / "untracked").touch()
    assert describe(tmp_path, os.environ) == (head, False)
    (tmp_path / "file").write_text("other")
    assert describe(tmp_path, os.environ) == (head, True)
