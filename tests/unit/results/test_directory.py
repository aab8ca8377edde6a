import pytest

from jaxci.errors import UsageError
from jaxci.results import directory
from jaxci.results.directory import fresh_results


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
