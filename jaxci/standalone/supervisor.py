"""Runs a command so that nothing of it outlives its lease.

    caller -> launcher (this process) -> monitor (a fork, in its own process group) -> command

The launcher forwards signals and the exit status. The monitor starts and watches the command.
Both hold the lease and adopt orphans. When the command ends, or either of them is killed, the
one that is left kills every descendant before the lease is released. If both are killed at once,
the kernel kills the command's process group. The command has the lease's descriptor too, so the
lease lasts as long as any process that has left that group.
"""

import _signal
import fcntl
import posix

from . import linux
from .ledger import Lease, Ledger
from .ports import PortServer

_STOPPING = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT)
_FORWARDED = (*_STOPPING, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM, _signal.SIGABRT)
_LAUNCHER_ENDED = _signal.SIGRTMIN
_WATCHED = (*_FORWARDED, _signal.SIGCHLD, PortServer.SIGNAL, _LAUNCHER_ENDED)
_SENT_BY_TERMINAL = 0x80  # SI_KERNEL
_POLL_SECONDS = 0.05


class Forked(BaseException):
    """Raised in the process that takes the command's place. It must end as the command would."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment


class Supervisor:
    def __init__(self, ledger: Ledger, lease: Lease | None) -> None:
        self._ledger = ledger
        self._lease = lease
        self._launcher_pid = posix.getpid()
        self._ports: PortServer | None = None
        self.stopped = False
        self.forks = False  # Whether to raise Forked in a child, and not start the command.

    def poll(self, pid: int) -> None:
        """Called many times a second while the command runs."""

    def ended(self, status: int) -> int:
        """Called with the command's wait status before the release. Returns the one to end with."""
        return status

    def run(self, command: list[str], environment: dict[str, str]) -> None:
        """Never returns: this process ends the way the command did."""
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _WATCHED)
        # A terminal serves only its own process groups, so there the command stays in ours.
        group = posix.getpgrp() if _has_terminal() else 0
        linux.adopt_orphans()
        monitor = posix.fork()
        if monitor == 0:
            self._monitor(command, environment, group, mask)
        status = self._watch(monitor, monitor)
        linux.kill_descendants()
        if posix.WIFSIGNALED(status):
            self._release()
        linux.exit_like(status)

    def _release(self) -> None:
        if self._lease:
            self._ledger.release(self._lease)

    def _monitor(
        self, command: list[str], environment: dict[str, str], group: int, mask: set[int]
    ) -> None:
        status, monitor = 36 << 8, posix.getpid()
        try:
            posix.setpgid(0, 0)
            linux.adopt_orphans()
            linux.signal_when_parent_ends(_LAUNCHER_ENDED)
            # Messages from outside the terminal's foreground group must not stop us.
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTTOU])
            if posix.getppid() == self._launcher_pid:
                status = self._run_command(command, environment, group, mask)
            linux.kill_descendants()
            status = self.ended(status)
            self._release()
        except OSError as error:
            say(f"error: cannot supervise {command[0]}: {error}")
        finally:
            if posix.getpid() == monitor:
                linux.exit_like(status)

    def _run_command(
        self, command: list[str], environment: dict[str, str], group: int, mask: set[int]
    ) -> int:
        self._ports = PortServer(self._ledger.open_shared("ports"))
        environment["JAX_PORTSERVER_ADDRESS"] = self._ports.address
        environment["PORTSERVER_ADDRESS"] = self._ports.address
        if self._lease:
            fcntl.fcntl(self._lease.fd, fcntl.F_DUPFD, linux.LOWEST_INHERITED_FD)
        switch = linux.DeadMansSwitch()
        try:
            if not self.forks:
                child = linux.spawn(command, environment, group, mask)
            elif not (child := linux.fork_into(group)):
                self._ports.close()
                linux.clean_up_like_exec(mask)
                raise Forked(environment)
        except OSError as error:
            say(f"error: cannot run {command[0]}: {error.strerror}. Check its name and mode.")
            return (127 if isinstance(error, FileNotFoundError) else 126) << 8
        target = child if group else -child
        switch.aim(target)
        return self._watch(child, target)

    def _watch(self, child: int, stop_target: int) -> int:
        """Passes signals on until `child` ends, and returns its wait status."""
        while True:
            if not self._ports:  # This is the launcher, which has nothing to poll.
                received = _signal.sigwaitinfo(_WATCHED)
            elif not (received := _signal.sigtimedwait(_WATCHED, _POLL_SECONDS)):
                self.poll(child)
                continue
            number = received.si_signo
            if number == _signal.SIGCHLD:
                status = linux.reap(child)
                if status is not None:
                    return status
            elif number == _LAUNCHER_ENDED:
                linux.send(child, _signal.SIGKILL)
            elif number == PortServer.SIGNAL:
                if self._ports:
                    self._ports.serve()
            elif received.si_code != _SENT_BY_TERMINAL or _is_own_hangup(number):
                self.stopped |= number in _STOPPING
                linux.send(stop_target if number in _STOPPING else child, number)


def _is_own_hangup(number: int) -> bool:
    """A terminal signals the whole group, except that a hang-up goes to the leader alone."""
    return number == _signal.SIGHUP and posix.getsid(0) == posix.getpid()


def _has_terminal() -> bool:
    try:
        posix.close(posix.open("/dev/tty", posix.O_RDONLY | posix.O_NONBLOCK))
    except OSError:
        return False
    return True


def say(message: str) -> None:
    try:
        posix.write(2, f"jaxci: {message}\n".encode(errors="replace"))
    except OSError:
        pass
