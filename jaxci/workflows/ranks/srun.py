"""Ranks on the nodes of the Slurm job that this process runs in, started by one srun."""

import base64
import json
import os
import re
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.host.process import capture
from jaxci.model import Need, format_size
from jaxci.standalone.linux import signal_when_parent_ends
from jaxci.standalone.ranks import node as protocol
from jaxci.standalone.ranks.group import POLL_SECONDS, RankExit
from jaxci.standalone.ranks.output import LabelledOutput, write_all
from jaxci.text import plural
from jaxci.toolchain import shipped
from jaxci.workflows.ranks.node import ranks_of_node

# srun reads these as options. They describe the job's tasks, and a node's one task here needs all
# of that node, and its own stdin and stdout.
_TASK_OPTIONS = re.compile(
    r"SLURM_(NTASKS_PER_\w+|(GPUS|CPUS|TRES)_PER_TASK|(GPU|TRES|CPU|MEM)_BIND\w*|DISTRIBUTION"
    r"|EXACT|EXCLUSIVE|LABELIO|UNBUFFEREDIO|STD(IN|OUT|ERR)MODE)"
    r"|SRUN_(CPUS_PER_TASK|INPUT|OUTPUT|ERROR)"
)
_SRUN_OPTIONS = (
    *("--ntasks-per-node=1", "--overlap", "--mpi=none", "--export=ALL"),
    *("--input=all", "--kill-on-bad-exit=1", "--wait=0", "--job-name=jaxci-ranks"),
)
_SLURM_SECONDS = 60
_EXIT_SECONDS = 5


def nodes_to_use(environment: Mapping[str, str]) -> int:
    """How many nodes srun can reach from here, or 0 if the ranks belong on this machine."""
    nodes = environment.get("SLURM_JOB_NUM_NODES", "")
    # Inside a lease, or as one of several tasks, this process has been given its share.
    is_placed = "JAXCI_LEASE" in environment or environment.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if "SLURM_JOB_ID" not in environment or not re.fullmatch("[0-9]{1,6}", nodes) or is_placed:
        return 0
    # The shell that salloc starts is on no node of its job.
    return 0 if nodes == "1" and "SLURMD_NODENAME" in environment else int(nodes)


class SrunRanks:
    """Follows `group.Ranks`. `standalone/ranks/node.py` has the other end of the protocol."""

    def __init__(
        self,
        environment: Mapping[str, str],
        need: Need,
        command: Sequence[str],
        nodes: int,
        output: LabelledOutput,
    ) -> None:
        self.total = need.processes or 0
        self.exits: dict[int, RankExit] = {}
        self.has_started = False
        self._environment = {k: v for k, v in environment.items() if not _TASK_OPTIONS.fullmatch(k)}
        self._nodes = nodes
        self._output = output
        self._names: dict[int, str] = {}
        self._answers: dict[int, Any] = {}  # To the last order.
        self._awaited: int | None = None  # The node that waits for its devices.
        self._said_waiting: set[int] = set()
        self._unread = b""
        self._is_open = True
        self._is_ending = self._is_cancelled = False
        self._srun = self._start([f"--node-of={nodes}", *_options(need), "--", *command])
        self._order(protocol.LEASE)

    def _start(self, arguments: list[str]) -> "subprocess.Popen[bytes]":
        size = [f"--nodes={self._nodes}", f"--ntasks={self._nodes}"]
        try:
            return subprocess.Popen(
                ["srun", *size, *_SRUN_OPTIONS, *shipped.own_command(), "exec", *arguments],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                process_group=0,  # Ctrl-C goes to the ranks as an order.
                preexec_fn=lambda: signal_when_parent_ends(signal.SIGTERM),
            )
        except OSError as error:
            raise MachineError(
                f"This is a Slurm job, and srun cannot be started: {error.strerror}.",
                "Put srun on PATH, or unset SLURM_JOB_ID to keep all ranks on this machine.",
            ) from None

    def __enter__(self) -> "SrunRanks":
        return self

    def __exit__(self, *_: object) -> None:
        """Closing stdin ends each node's ranks. SIGTERM makes srun kill what is left."""
        assert self._srun.stdin
        self._srun.stdin.close()
        for stop in (self._srun.terminate, self._srun.kill):
            with suppress(subprocess.TimeoutExpired):
                self._srun.wait(_EXIT_SECONDS)
            stop()
        self._srun.wait()

    def poll(self) -> None:
        assert self._srun.stdout
        if not select.select([self._srun.stdout], [], [], POLL_SECONDS)[0]:
            return
        chunk = os.read(self._srun.stdout.fileno(), 1 << 16)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            try:
                node, kind, *fields = json.loads(line)
            except (ValueError, TypeError):  # Such as a site's task prolog.
                write_all(2, line + b"\n")
            else:
                self._handle(node, kind, fields)
        self._is_open = bool(chunk)
        if not (chunk or self._is_ending):
            self.require_all_exits()

    def require_all_exits(self) -> None:
        """Raises unless every rank's exit is known, since a lost node makes the others fail too."""
        if len(self.exits) == self.total:
            return
        if not self.has_started:
            raise MachineError(
                f"srun ended with status {self._srun.wait()} before the ranks had started.",
                "See its error above. Each node needs jaxci and this directory at the same paths.",
            )
        lost = {self.place_of(rank) for rank in range(self.total) if rank not in self.exits}
        raise MachineError(
            "Slurm stopped the job while its ranks ran."
            if self._is_cancelled
            else f"The ranks on {', '.join(sorted(lost))} no longer answer.",
            "Check the nodes with `sinfo -R`, and the job's time limit.",
        )

    def _handle(self, node: int, kind: str, fields: list[Any]) -> None:
        if kind == protocol.OUTPUT:
            self._output.write(fields[0], fields[1], base64.b64decode(fields[2]))
        elif kind == protocol.EXIT:
            self._record(RankExit(*fields))
        elif kind == protocol.CANCELLED:
            self._is_cancelled = True
        elif kind == protocol.REFUSED:
            raise MachineError(f"On {fields[0]}: {fields[1]}", fields[2])
        elif kind in (protocol.LEASED, protocol.BUSY):
            self._names[node] = fields[0]
            self._leased(node, kind == protocol.LEASED)
        elif kind == protocol.READY:
            self._answers[node] = fields[0]
            if len(self._answers) == self._nodes and not self._is_ending:
                self._start_ranks(port=self._answers[0])

    def _record(self, end: RankExit) -> None:
        if self._is_cancelled and not self._is_ending:
            return  # No rank is to blame, and the others keep the time that Slurm gives them.
        if self._is_ending and end.status == signal.SIGKILL:
            # Killed on our order, so never the first to fail, whatever its node's clock says.
            end = end._replace(at=float("inf"))
        self.exits[end.rank] = end

    def _leased(self, node: int, has_lease: bool) -> None:
        if node == self._awaited:
            self._awaited = None
            self._order(protocol.LEASE)
            return
        self._answers[node] = has_lease
        if len(self._answers) < self._nodes:
            return
        if all(self._answers.values()):
            self._order(protocol.GO)
            return
        self._awaited = busy = min(node for node, has in self._answers.items() if not has)
        if busy not in self._said_waiting:
            self._said_waiting.add(busy)
            notify(f"waiting for devices on {self._names[busy]}; `jaxci doctor` there shows why")
        self._order(protocol.WAIT, busy)

    def _start_ranks(self, port: int) -> None:
        names = ", ".join(self._names[node] for node in range(self._nodes))
        notify(f"{plural(self.total, 'rank')} on {names}")
        self._order(protocol.START, f"{self._address_of(self._names[0])}:{port}")
        self.has_started = True

    def _address_of(self, name: str) -> str:
        """The address at which Slurm reaches a node, whose name need not be a host name."""
        shown = capture(["scontrol", "show", "node", name], self._environment, _SLURM_SECONDS)
        if not (found := re.search(r"\bNodeAddr=(\S+)", shown.stdout)):
            raise MachineError(
                f"scontrol does not give the address of {name}: {shown.explain()}",
                f"Check `scontrol show node {name}`.",
            )
        return f"[{found[1]}]" if ":" in found[1] else found[1]

    def _order(self, *fields: object) -> None:
        assert self._srun.stdin
        self._answers = {}
        with suppress(BrokenPipeError):  # Its stdout will say that it has ended.
            self._srun.stdin.write(json.dumps(fields).encode() + b"\n")

    def send(self, number: int) -> None:
        is_last = number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._is_ending |= is_last
        if self.has_started:
            self._order(protocol.SIGNAL, number)
        elif is_last:
            self._srun.terminate()

    def is_running(self) -> bool:
        return self._is_open and len(self.exits) < self.total

    def place_of(self, rank: int) -> str:
        nodes = range(self._nodes)
        node = next(n for n in nodes if rank in ranks_of_node(n, self._nodes, self.total))
        return self._names.get(node, "")


def _options(need: Need) -> list[str]:
    options = [f"--processes={need.processes}", f"--devices={need.devices or 'all'}"]
    if need.memory:
        options.append(f"--memory={format_size(need.memory)}")
    if need.exclusive:
        options.append("--exclusive")
    return options
