import multiprocessing
import os
import signal

import pytest

from jaxci.errors import MachineError
from jaxci.host.cache import Cache

FORK = multiprocessing.get_context("fork")


def test_concurrent_runs_build_an_entry_once(tmp_path):
    start = FORK.Barrier(6)

    def build(directory):
        with (tmp_path / "builds").open("a") as builds:
            builds.write("x")
        for number in range(200):
            (directory / str(number)).touch()

    def use():
        start.wait()
        assert len(list(Cache(tmp_path).entry("tool", "key", build).iterdir())) == 200

    processes = [FORK.Process(target=use) for _ in range(6)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 6
    assert (tmp_path / "builds").read_text() == "x"


def test_a_killed_build_leaves_nothing_that_counts(tmp_path):
    def die(directory):
        (directory / "half").touch()
        os.kill(os.getpid(), signal.SIGKILL)

    process = FORK.Process(target=Cache(tmp_path).entry, args=("tool", "key", die))
    process.start()
    process.join()
    assert list(tmp_path.rglob("half"))
    entry = Cache(tmp_path).entry("tool", "key", lambda directory: (directory / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]
    assert not list(tmp_path.rglob("half"))


def test_an_unwritable_cache_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MachineError, match="JAXCI_CACHE_DIR"):
        Cache(tmp_path / "file").entry("tool", "key", print)


def test_another_hosts_scratch_directory_stays_until_it_is_old(tmp_path):
    with Cache(tmp_path).scratch() as first:
        pass
    names = [first.name, "0123abcd", "0123abcd.recent", "0123abcd.oldest"]
    for name in names:
        (first.parent / name).mkdir()
    os.utime(first.parent / names[-1], (0, 0))
    with Cache(tmp_path).scratch() as second:
        assert {path.name for path in first.parent.iterdir()} == {second.name, "0123abcd.recent"}
