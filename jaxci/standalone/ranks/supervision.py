"""When ranks are ended, and which of them is the cause. The same on one machine and on many."""

import signal
import time
from collections.abc import Callable

from ..supervisor import say
from .group import RankExit, Ranks

TIMED_OUT = 124  # As timeout(1) has it.
DUMP_REQUEST = signal.SIGRTMIN + 4  # Asks the runner for the ranks' stacks.
_DUMP = signal.SIGURG  # A program that has no handler for it ignores it.
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FORWARDED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT)
_WATCHED = (*_STOPPING, *_FORWARDED, signal.SIGQUIT, DUMP_REQUEST)
_DUMP_SECONDS = 1.0
_KILL_SECONDS = 10.0


def block_signals() -> None:
    """Blocks the signals that `Supervision` handles, which takes them when it polls."""
    signal.pthread_sigmask(signal.SIG_BLOCK, (*_WATCHED, signal.SIGCHLD))


class Supervision:
    def __init__(self, ranks: Ranks, grace: float, timeout: float | None = None) -> None:
        """`grace` is how long ranks get to end by themselves after SIGTERM and the like."""
        self.cause: RankExit | None = None
        self._ranks = ranks
        self._grace = grace
        self._timeout = timeout

    def run(self, step: Callable[[], bool] = lambda: True) -> int:
        """Returns the wait status to end with, once no rank is left.

        `step` is called after each poll. It may fail a rank, or return False to end them all.
        """
        ranks, started = self._ranks, time.monotonic()
        while True:
            ranks.poll()
            is_wanted = step()
            if self._first_failure():
                return self._fail()
            if not (is_wanted and ranks.is_running()):
                self._kill()
                return 0
            if stop := self._take_signals():
                return self._stop(stop)
            if not ranks.has_started:
                started = time.monotonic()
            elif self._timeout and time.monotonic() - started > self._timeout:
                self._dump_stacks()
                say(f"stopped after {self._timeout:g} s; still running: {self._running()}")
                self._kill()
                return TIMED_OUT << 8

    def _first_failure(self) -> RankExit | None:
        return min((end for end in self._ranks.exits.values() if end.status), default=None)

    def _fail(self) -> int:
        self._kill()
        # Asked again, since word of an earlier failure can come late from another node.
        self.cause = cause = self._first_failure()
        assert cause
        say(blame(cause.rank, self._ranks, cause.words()))
        return cause.status

    def _take_signals(self) -> int:
        """Passes on those that have arrived. Returns one that asks to stop, or 0."""
        while received := signal.sigtimedwait(_WATCHED, 0):
            if signal.getsignal(received.si_signo) is signal.SIG_IGN:  # As under nohup.
                continue
            if received.si_signo in _STOPPING:
                return received.si_signo
            self._ranks.send(received.si_signo if received.si_signo in _FORWARDED else _DUMP)
        return 0

    def _stop(self, number: int) -> int:
        if number == signal.SIGTERM and self._ranks.has_started:  # As any time limit sends it.
            self._dump_stacks()
            say(f"stopped by SIGTERM; still running: {self._running()}")
        self._ranks.send(number)
        # jax.distributed takes SIGTERM as notice of a preemption, and carries on.
        self._wait(self._grace)
        is_clean = len(self._ranks.exits) == self._ranks.total
        failure = self._first_failure()
        self._kill()
        return number if not is_clean else failure.status if failure else 0

    def _dump_stacks(self) -> None:
        self._ranks.send(_DUMP)
        self._wait(_DUMP_SECONDS)

    def _kill(self) -> None:
        self._ranks.send(signal.SIGKILL)
        self._wait(_KILL_SECONDS)  # One that is stuck in a driver is left to the lease's monitor.

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._ranks.is_running() and time.monotonic() < deadline:
            self._ranks.poll()

    def _running(self) -> str:
        left = [str(rank) for rank in range(self._ranks.total) if rank not in self._ranks.exits]
        return f"rank {', '.join(left)}" if left else "none"


def blame(rank: int, ranks: Ranks, words: str) -> str:
    """The line that names the first rank to fail. `output.first_failure` finds it in a log."""
    place = ranks.place_of(rank)
    return f"rank {rank} of {ranks.total} failed first{f', on {place}' if place else ''}: {words}"
