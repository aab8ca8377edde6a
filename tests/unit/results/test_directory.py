import pytest

from jaxci.errors import UsageError
from jaxci.results import directory
from jaxci.results.directory import fresh_results
from support.workspaces import git
from support.xla import write


def files(path):
    return sorted(str(p.relative_to(path)) for p in path.rglob("[!.]*") if p.is_file())


def test_a_new_run_removes_the_last_one_and_nothing_else(tmp_path):
    with fresh_results(tmp_path) as results:
        results.write("junit.xml", "old")
        results.write("logs/a.log", "old")
    (tmp_path / "logs/mine.log").touch()
    with fresh_results(tmp_path):
        assert files(tmp_path) == ["logs/mine.log"]


def test_a_users_file_of_the_same_name_is_not_replaced(tmp_path):
    (tmp_path / "summary.md").write_text("mine")
    with pytest.raises(UsageError, match="jaxci did not write it"), fresh_results(tmp_path):
        pass
    assert (tmp_path / "summary.md").read_text() == "mine"


def test_the_list_of_files_cannot_reach_outside(tmp_path):
    (tmp_path / "outside").touch()
    (tmp_path / "results").mkdir()
    (tmp_path / "results/.jaxci-files").write_text(f"../outside\n{tmp_path}/outside\n")
    with fresh_results(tmp_path / "results"):
        assert files(tmp_path) == ["outside"]


def test_logs_get_safe_and_distinct_names_and_lose_only_their_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "MAX_LOG_BYTES", 10)
    (tmp_path / "source").write_text("start" + "-" * 20 + "cause")
    with fresh_results(tmp_path / "results") as results:
        names = [results.keep_log("//../a:b c", tmp_path / "source") for _ in range(2)]
    assert names == ["logs/a.b.c.log", "logs/a.b.c.2.log"]
    assert (results.path / names[0]).read_text() == "start\n[jaxci left out 20 bytes here]\ncause"


def write_a_run(path):
    with fresh_results(path) as results:
        for name in ("junit.xml", "logs/a [1].log", "logs/b.log"):
            results.write(name, "")


def untracked(root):
    return git(root, "ls-files", "--others", "--exclude-standard").splitlines()


def test_git_ignores_the_results_and_none_of_the_users_files(tmp_path):
    git(tmp_path, "init", "-q")
    mine = ["mine/logs/mine.log", "mine/sub/junit.xml"]
    write(tmp_path, dict.fromkeys(mine, ""))
    for name in ("test-artifacts/wheels", "test-artifacts", "test-artifacts", "mine"):
        write_a_run(tmp_path / name)
        assert untracked(tmp_path) == mine
    write(tmp_path, {"test-artifacts/notes": ""})
    assert untracked(tmp_path) == [*mine, "test-artifacts/notes"]


def test_a_users_gitignore_and_the_top_of_a_repository_are_left_alone(tmp_path):
    git(write(tmp_path, {"out/.gitignore": "*.tmp\n"}), "init", "-q")
    write_a_run(tmp_path)
    write_a_run(tmp_path / "out")
    assert not (tmp_path / ".gitignore").exists()
    assert (tmp_path / "out/.gitignore").read_text() == "*.tmp\n"
