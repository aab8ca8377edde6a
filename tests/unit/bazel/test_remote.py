import os

import pytest
from hypothesis import given

from jaxci.bazel.disk_cache import trim
from jaxci.bazel.queue import QueueWatch
from support.damage import damaged_text


def test_the_disk_cache_loses_what_was_used_longest_ago(tmp_path):
    for age, name in enumerate(["cas/aa/new", "ac/bb/middle", "cas/cc/old"]):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    trim(tmp_path, 250)
    assert sorted(path.name for path in tmp_path.glob("*/*/*")) == ["middle", "new"]


@pytest.mark.parametrize(
    ("line", "waiting"),
    [
        ("[4 / 5] [Sched] Testing //a:b; 12s", "Testing //a:b"),
        (
            "[4 / 9] 1 / 3 tests; [Sched] Testing //a:b; 12s ... (2 actions, 0 running)",
            "Testing //a:b",
        ),
        ("[4 / 9] [Sched] Testing //a:b; 12s ... (2 actions, 1 running)", None),
        ("[4 / 5] Testing //a:b; 700s remote", None),
    ],
)
def test_only_a_queue_in_which_nothing_runs_is_overdue(line, waiting):
    watch = QueueWatch(-1)
    watch.status("[3 / 5] [Sched] Compiling x.cc; 1s")
    watch.status(line)
    assert watch.overdue() == waiting


@given(damaged_text("[4 / 1,009] [Sched] Testing //a:b; 12s ... (2 actions, 0 running)"))
def test_only_a_line_that_says_so_makes_an_action_overdue(line):
    watch = QueueWatch(-1)
    watch.status(line)
    assert watch.overdue() is None or f"[Sched] {watch.overdue()}" in line
