"""Helpers for the tests of multi-process commands."""

import re

# JAX would give up on the last collective only after the test has.
FAILS_IN_RANK_1 = """
import sys, jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize(shutdown_timeout_seconds=3600, heartbeat_timeout_seconds=3600)
print("ranks", process_allgather(jax.process_index()).tolist())
if jax.process_index() == 1:
    {failure}
process_allgather(0)
"""


def lines_by_rank(text):
    lines = {}
    for rank, line in re.findall(r"^\[rank (\d+)\] (.*)$", text, re.MULTILINE):
        lines.setdefault(int(rank), []).append(line)
    return dict(sorted(lines.items()))
