"""Runs a command, and stays behind to reap the daemons that it starts.

    caller -> this process -> reaper (a fork, in its own session) -> command

This process stands for the command: it passes signals on, and ends when and how the command does.
The reaper adopts the command's orphans, and ends with the last of them.
"""

import _signal
import posix

from . import linux

_FORWARDED = (
    *(_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGQUIT),
    *(_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM),
)
_PARENT_ENDED = _signal.SIGRTMIN
_WATCHED = (*_FORWARDED, _signal.SIGCHLD, _PARENT_ENDED)
_SENT_BY_TERMINAL = 0x80  # SI_KERNEL
_MACHINE_ERROR = 36 << 8


def main(command: list[str]) -> None:
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _WATCHED)
    me, (reader, writer) = posix.getpid(), posix.pipe2(posix.O_CLOEXEC | posix.O_NONBLOCK)
    reaper = posix.fork()
    if reaper == 0:
        try:
            _run_and_reap(command, mask, me, writer)
        finally:
            posix._exit(0)
    posix.close(writer)
    status = _await_status(reaper, reader)
    posix.waitpid(reaper, posix.WNOHANG)  # It has ended, unless the command left a daemon.
    linux.exit_like(status)


def _await_status(reaper: int, reader: int) -> int:
    while True:
        received = _signal.sigwaitinfo(_WATCHED)
        if received.si_signo == _signal.SIGCHLD:
            try:
                return int(posix.read(reader, 16) or _MACHINE_ERROR)
            except BlockingIOError:
                continue
        # A terminal signals the command too, except with a hang-up.
        if received.si_code != _SENT_BY_TERMINAL or received.si_signo == _signal.SIGHUP:
            linux.send(reaper, received.si_signo)


def _run_and_reap(command: list[str], mask: set[int], parent: int, writer: int) -> None:
    try:
        linux.adopt_orphans()
        linux.signal_when_parent_ends(_PARENT_ENDED)
        if posix.getppid() != parent:
            return
        child = linux.spawn(command, linux.original_environment(), posix.getpgrp(), mask)
    except OSError as error:
        said = f"jaxci: error: Cannot run {command[0]}: {error.strerror or error}.\n"
        posix.write(2, f"{said}Run `jaxci doctor`.\n".encode(errors="replace"))
        return
    _detach(keep=writer)
    status = _watch(child)
    try:
        if posix.getppid() == parent:
            posix.write(writer, b"%d" % status)
            linux.reap(-1)  # With no child left, our own end wakes the parent.
            linux.send(parent, _signal.SIGCHLD)
        while True:
            posix.wait()
    except ChildProcessError:
        return


def _detach(keep: int) -> None:
    """Lets go of the caller's terminal, directory, pipes and locks."""
    posix.setsid()
    posix.chdir("/")
    for fd in [int(name) for name in posix.listdir("/proc/self/fd")]:
        if fd != keep:
            posix.closerange(fd, fd + 1)  # Unlike close, it accepts the listing's own, now closed.


def _watch(child: int) -> int:
    while True:
        number = _signal.sigwaitinfo(_WATCHED).si_signo
        if number != _signal.SIGCHLD:
            linux.send(child, _signal.SIGKILL if number == _PARENT_ENDED else number)
        elif (status := linux.reap(child)) is not None:
            return status
