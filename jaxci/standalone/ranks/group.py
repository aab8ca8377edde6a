"""The ranks on this machine, and the protocol that ranks on other nodes follow too."""

import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from .. import linux
from ..supervisor import say

POLL_SECONDS = 0.02
_DYING_SECONDS = 0.2
_MAX_READS = 32  # More than a pipe holds, and a rank that prints without end gets no more.


class RankExit(NamedTuple):
    at: float  # On the wall clock, which nodes share.
    rank: int
    status: int  # A wait status.
    reason: str = ""  # Why it counts as failed, if its own status did not say so.

    def words(self) -> str:
        code = os.waitstatus_to_exitcode(self.status)
        if self.reason or code >= 0:
            return self.reason or f"exited with status {code}"
        names = {known.value: known.name for known in signal.Signals}
        return f"killed by {names.get(-code, f'signal {-code}')}"


class Ranks(Protocol):
    total: int
    exits: dict[int, RankExit]
    has_started: bool

    def poll(self) -> None:
        """Waits briefly, passes output on, and records the ranks that have ended."""

    def send(self, number: int) -> None:
        """Signals the process group of every rank that still runs."""

    def is_running(self) -> bool: ...

    def place_of(self, rank: int) -> str:
        """Its node, or nothing on one machine."""


class LocalRanks:
    """Ranks that are children of this process, which must have blocked SIGCHLD."""

    has_started = True

    def __init__(self, total: int, write: Callable[[int, int, bytes], None]) -> None:
        """`write` takes a rank, the descriptor that it wrote to, and the bytes."""
        self.total = total
        self.exits: dict[int, RankExit] = {}
        self.pids: dict[int, int] = {}
        self._write = write
        self._pipes = selectors.DefaultSelector()
        self._waker = selectors.DefaultSelector()
        self._waker.register(self._pipes, selectors.EVENT_READ)

    def start(
        self, rank: int, command: list[str], environment: dict[str, str], given: dict[int, int]
    ) -> None:
        """`given` maps the rank's further descriptors to those of this process."""
        writers = {}
        # Where both streams go to one file, one pipe keeps their order.
        for fd in (1,) if os.path.sameopenfile(1, 2) else (1, 2):
            reader, writers[fd] = os.pipe()
            self._pipes.register(reader, selectors.EVENT_READ, (rank, fd))
        descriptors = {1: writers[1], 2: writers.get(2, writers[1]), **given}
        actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        actions += [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()]
        switch = linux.DeadMansSwitch()
        try:
            # In a group of its own, so that its stack can be dumped before a signal ends it.
            self.pids[rank] = linux.spawn(command, environment, 0, set(), actions)
            switch.aim(-self.pids[rank])
        except OSError as error:
            say(f"error: cannot run {command[0]}: {error.strerror}. Check its name and mode.")
            code = 127 if isinstance(error, FileNotFoundError) else 126
            self.exits[rank] = RankExit(time.time(), rank, code << 8)
        for writer in writers.values():
            os.close(writer)

    def wake_on(self, source: int | socket.socket) -> None:
        self._waker.register(source, selectors.EVENT_READ)

    def stop_waking_on(self, source: int | socket.socket) -> None:
        self._waker.unregister(source)

    def poll(self) -> None:
        self._waker.select(POLL_SECONDS)
        self.collect(dying=self.read_output())

    def read_output(self) -> set[int]:
        """Passes on what the ranks have written so far, and returns those that closed a pipe."""
        closed = set()
        for _ in range(_MAX_READS):
            if not (ready := self._pipes.select(0)):
                break
            for key, _ in ready:
                rank, fd = key.data
                if chunk := os.read(key.fd, 1 << 16):
                    self._write(rank, fd, chunk)
                else:
                    self._pipes.unregister(key.fd)
                    os.close(key.fd)
                    closed.add(rank)
        return closed

    def collect(self, dying: set[int]) -> None:
        """Records the ranks that have ended, in the order in which they did.

        A dying process closes its sockets before it can be waited for, and its peers may fail
        on that at once. So the `dying` ones, whose descriptors have closed, get a moment.
        """
        deadline = time.monotonic() + _DYING_SECONDS
        while True:
            # Of the children that ended since the last call, the pending signal names the first.
            first = signal.sigtimedwait([signal.SIGCHLD], 0)
            first_pid = first.si_pid if first else 0
            for rank in sorted(self.pids, key=lambda rank: self.pids[rank] != first_pid):
                pid, status = os.waitpid(self.pids[rank], os.WNOHANG)
                if pid:
                    del self.pids[rank]
                    self.exits.setdefault(rank, RankExit(time.time(), rank, status))
                    self.read_output()
            if dying.isdisjoint(self.pids) or time.monotonic() > deadline:
                return
            time.sleep(0.001)

    def fail(self, rank: int, reason: str) -> None:
        """Counts a rank as failed from now on, whatever its status turns out to be."""
        self.exits.setdefault(rank, RankExit(time.time(), rank, 1 << 8, reason))

    def send(self, number: int) -> None:
        for pid in self.pids.values():
            linux.send(-pid, number)

    def is_running(self) -> bool:
        return bool(self.pids)

    def place_of(self, rank: int) -> str:
        return ""


def reserve_port(environment: dict[str, str]) -> int:
    """Gets a port from the lease's port server, so that no other lease here gets the same."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect("\0" + environment["PORTSERVER_ADDRESS"][1:])
        server.sendall(b"%d\n" % os.getpid())
        if not (port := int(server.recv(64) or 0)):
            raise OSError("no port is free for the coordinator")
        return port
