import os

import pytest

from jaxci.job.sources import copy_sources
from support.workspaces import commit, git
from support.xla import snapshot, write

SOURCES = ["build/script.py", "pkg/a.py", "setup.py"]
LEFTOVERS = [
    *("build/lib/pkg/deleted.py", "pkg.egg-info/SOURCES.txt", "pkg/__pycache__/a.pyc"),
    *("env/pyvenv.cfg", "out/CMakeCache.txt", "results/.jaxci-files"),
]


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "root", dict.fromkeys(SOURCES, ""))


@pytest.fixture
def copy(configure, root, tmp_path):
    config = configure(PATH=os.environ["PATH"])._replace(root=root)
    return lambda project=root, **options: copy_sources(
        config, project, tmp_path / "copy", **options
    )


def files_in(directory):
    return sorted(name for name in snapshot(directory) if ".git" not in name)


@pytest.mark.parametrize("in_git", [False, True])
def test_what_earlier_builds_left_stays_behind(root, copy, in_git):
    if in_git:
        git(root, "init", "-q")
        commit(root)
    write(root, dict.fromkeys([*LEFTOVERS, "dist/old.whl"], ""))
    os.mkfifo(root / "pipe")
    assert files_in(copy(leave_out=[root / "dist"])) == SOURCES


def test_an_unpacked_sdist_keeps_its_list_of_files(root, copy):
    write(root, {"PKG-INFO": "", "src/pkg.egg-info/SOURCES.txt": ""})
    assert "src/pkg.egg-info/SOURCES.txt" in files_in(copy())


@pytest.mark.parametrize("with_ignored", [False, True])
def test_ignored_files_are_copied_on_request_and_tracked_ones_always(root, copy, with_ignored):
    git(write(root, {"build/lib/tracked.py": "", ".gitignore": "*.so"}), "init", "-q")
    commit(root)
    write(root, {"pkg/made.so": "", "pkg/new.py": ""})
    found = files_in(copy(with_ignored=with_ignored))
    assert {"build/lib/tracked.py", "pkg/new.py"} <= set(found)
    assert ("pkg/made.so" in found) == with_ignored


@pytest.mark.parametrize("kind", ["clean", "dirty", "detached", "shallow", "worktree"])
def test_git_describes_the_copy_as_it_does_the_original(root, copy, tmp_path, kind):
    git(root, "init", "-q")
    commit(root)
    git(root, "tag", "-am", "one", "v1")
    commit(write(root, {"inner/setup.py": ""}))
    other = tmp_path / "other"
    if kind == "dirty":
        (root / "pkg/a.py").unlink()
    elif kind == "detached":
        git(root, "checkout", "-q", "--detach")
    elif kind == "shallow":
        git(root, "clone", "-q", "--depth=1", root.as_uri(), other)
    elif kind == "worktree":
        git(root, "worktree", "add", "-q", other)
    project = (other if other.exists() else root) / "inner"
    before = snapshot(root)
    copied = copy(project)
    assert (copied, snapshot(root)) == (tmp_path / "copy/inner", before)
    for command in (["describe", "--dirty", "--always"], ["status", "--short", "--branch"]):
        ours, theirs = (git(d, *command).split("...")[0] for d in (copied, project))
        assert ours == theirs


def test_a_submodule_comes_along(root, copy, tmp_path):
    git(vendor := write(tmp_path / "vendor", {"a.c": "", ".gitignore": "*.o"}), "init", "-q")
    head = commit(vendor)
    git(root, "init", "-q")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", vendor)
    commit(write(root, {"vendor/a.o": ""}))
    copied = copy()
    assert files_in(copied / "vendor") == ["a.c"]
    assert git(copied / "vendor", "rev-parse", "HEAD") == head
    assert git(copied, "status", "--short") == ""


def test_links_lead_to_the_copy_or_to_where_they_did(root, copy, tmp_path):
    (root / "inside").symlink_to("pkg")
    (root / "pkg/outside").symlink_to("../../LICENSE")
    copied = copy()
    assert (copied / "inside").resolve() == copied / "pkg"
    assert (copied / "pkg/outside").readlink() == tmp_path / "LICENSE"
