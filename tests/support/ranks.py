"""Helpers for the tests of multi-process commands."""

import json
import re
import sys

# By itself, rank 1 would wait at exit until JAX aborts it, while rank 0 waits in the collective.
FAILS_IN_RANK_1 = """
import sys, jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
print("ranks", process_allgather(jax.process_index()).tolist())
if jax.process_index() == 1:
    {failure}
process_allgather(0)
"""
SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
HANG = """
import os, time
def in_first(): print(os.getpid()); time.sleep(3600)
def in_second(): print(os.getpid()); time.sleep(3600)
(in_first, in_second)[int(os.environ["JAXCI_RANK"])]()
"""


def environments(stdout):
    return [json.loads(line) for (line,) in lines_by_rank(stdout).values()]


def hanging(jaxci, *options):
    process = jaxci.start("exec", "--processes=2", *options, "--", sys.executable, "-c", HANG)
    return process, [int(process.stdout.readline().split()[-1]) for _ in range(2)]


def assert_both_stacks(stderr):
    lines = lines_by_rank(stderr)
    assert "in in_first" in "".join(lines[0])
    assert "in in_second" in "".join(lines[1])


def lines_by_rank(text):
    lines = {}
    for rank, line in re.findall(r"^\[rank (\d+)\] (.*)$", text, re.MULTILINE):
        lines.setdefault(int(rank), []).append(line)
    return dict(sorted(lines.items()))
