import os

import pytest

from jaxci.errors import UsageError
from jaxci.host.git import Git
from jaxci.workflows.bisect import history as module
from jaxci.workflows.bisect.history import Candidate, History
from jaxci.workflows.bisect.record import Over, Point
from support.workspaces import git


@pytest.fixture
def between(tmp_path):
    """`side` starts before `good`, and is merged after it."""
    git(tmp_path, "init", "-qb", "main")
    for step in ("old", "checkout -qb branch", "side", "checkout -q main", "good", "next"):
        if " " in step:
            git(tmp_path, *step.split())
        else:
            git(tmp_path, "commit", "-q", "--allow-empty", "-m", step)
    git(tmp_path, "merge", "-qm", "merge\twith a tab", "branch")

    def history_of(good, bad):
        good, bad = git(tmp_path, "rev-parse", good, bad).split()
        history = History(Candidate(Point(good), Over.COMMITS, good, "good"))
        history.add_commits(Git(tmp_path, os.environ), Over.COMMITS, good, bad, Point)
        return history

    return history_of


def test_a_branch_from_before_the_good_end_is_not_taken_to_be_good(between):
    history = between("HEAD~2", "HEAD")
    parents = {c.title: [history[p].title for p in c.parents] for c in history.candidates}
    merge = "merge\twith a tab"
    assert parents == {"old": [], "side": ["old"], "next": ["good"], merge: ["next", "side"]}
    assert [c.title for c in history.candidates if c.is_before_good] == ["old"]
    assert history.contents[history.last] == 0b1111


def test_too_long_a_range_is_refused(between, monkeypatch):
    monkeypatch.setattr(module, "MAX_CANDIDATES", 2)
    with pytest.raises(UsageError, match="3 commits lie between the ends"):
        between("HEAD~2", "HEAD")
