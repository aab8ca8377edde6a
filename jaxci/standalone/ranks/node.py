"""Runs one node's ranks for a `jaxci exec` elsewhere, which talks to it through srun.

Orders come on stdin, which srun gives to every node, and reports go to stdout. Both are JSON
lists, one a line, so no port is opened but the coordinator's.
"""

import base64
import json
import os
import select
import signal
from typing import Any

from .group import LocalRanks, reserve_port
from .output import write_all
from .plan import RankPlan

# Orders.
LEASE, WAIT, GO, START, SIGNAL, END = "lease", "wait", "go", "start", "signal", "end"
# Reports. Each begins with the number of its node.
LEASED, BUSY, REFUSED, READY = "leased", "busy", "refused", "ready"
OUTPUT, EXIT, CANCELLED = "output", "exit", "cancelled"
# srun passes lines of up to 1,024 bytes on in one piece, and may mix longer ones.
_CHUNK_BYTES = 690
MAX_TEXT = 800
_SIGNAL_SECONDS = 1.0


def report(*fields: object) -> None:
    write_all(1, json.dumps(fields).encode() + b"\n")


def node_number(environment: dict[str, str]) -> int:
    return int(environment["SLURM_PROCID"])


def read_order() -> list[Any]:
    """Reads no further than the line, since the next process takes stdin over."""
    line = b""
    while (byte := os.read(0, 1)) not in (b"", b"\n"):
        line += byte
    order: list[Any] = json.loads(line) if byte else [END]
    return order


def serve_node(plan: RankPlan, command: list[str], leased: dict[str, str]) -> int:
    node = node_number(leased)

    def report_output(rank: int, fd: int, chunk: bytes) -> None:
        for start in range(0, len(chunk), _CHUNK_BYTES):
            encoded = base64.b64encode(chunk[start : start + _CHUNK_BYTES]).decode()
            report(node, OUTPUT, rank, fd, encoded)

    ranks = LocalRanks(plan.total, report_output)
    ranks.wake_on(0)
    report(node, READY, 0 if plan.first else reserve_port(leased))
    reported: set[int] = set()
    while len(reported) < len(plan.ids):
        ranks.poll()
        ended = ranks.exits.keys() - reported
        # To end a job, Slurm signals each of its processes, and may come to this one last.
        is_suspect = any(ranks.exits[rank].status == signal.SIGTERM for rank in ended)
        if signal.sigtimedwait([signal.SIGTERM], _SIGNAL_SECONDS if is_suspect else 0):
            report(node, CANCELLED)
        for rank in ended:
            report(node, EXIT, *ranks.exits[rank])
            reported.add(rank)
        if select.select([0], [], [], 0)[0]:
            order, *arguments = read_order()
            if order == START:
                for rank in plan.local_ranks:
                    ranks.start(rank, command, plan.environment(rank, arguments[0], leased), {})
            elif order == SIGNAL:
                ranks.send(arguments[0])
            else:
                ranks.send(signal.SIGKILL)
                break
    return 0
