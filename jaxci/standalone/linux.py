"""Process facilities of Linux that Python has no cheap wrapper for."""

import _ctypes
import _signal
import fcntl
import posix

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_PRCTL = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]

# Python ignores these for itself, and a program that it starts would inherit that.
IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
# Out of the way of scripts that redirect descriptors 3 to 9.
LOWEST_INHERITED_FD = 100


def _prctl(option: int, value: int) -> None:
    if _ctypes.call_function(_PRCTL, (option, value, 0, 0, 0)) != 0:
        raise OSError(f"this kernel refuses prctl({option})")


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_ends(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


class DeadMansSwitch:
    """Makes the kernel kill a command when this process dies, even by SIGKILL.

    The command inherits the read end of a pipe that asks for SIGKILL in place of SIGIO. This
    process has the only write end, and closing that sends the signal.
    """

    def __init__(self) -> None:
        """Call it before starting the command."""
        reader, self._writer = posix.pipe()
        self._reader = fcntl.fcntl(reader, fcntl.F_DUPFD, LOWEST_INHERITED_FD)
        posix.close(reader)
        fcntl.fcntl(self._reader, fcntl.F_SETSIG, _signal.SIGKILL)
        fcntl.fcntl(self._reader, fcntl.F_SETFL, posix.O_ASYNC)

    def aim(self, target: int) -> None:
        """`target` is a process id, the negative id of a process group, or 0 for nothing."""
        try:
            fcntl.fcntl(self._reader, fcntl.F_SETOWN, target)
        except ProcessLookupError:
            pass


def is_stopped(pid: int) -> bool:
    """Whether a process is suspended, as by SIGSTOP or a debugger."""
    return _status_fields(pid)[:1] in ([b"T"], [b"t"])


def _status_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat that follow the name. Empty if the process has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def original_environment() -> dict[str, str]:
    """The environment as it was given. Python adds LC_CTYPE to its own under the C locale."""
    with open("/proc/self/environ", "rb", buffering=0) as file:
        entries = file.read().decode(errors="surrogateescape").split("\0")
    return {name: value for name, _, value in [e.partition("=") for e in entries] if name}


def is_locked(path: str) -> bool:
    """Whether some process holds an exclusive `flock` on a file or directory."""
    fd = posix.open(path, posix.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        posix.close(fd)
    return False


def kill_descendants() -> None:
    """Returns once this process, which must adopt orphans, has no descendant left."""
    try:
        while True:
            if posix.waitpid(-1, posix.WNOHANG)[0] == 0:
                for child in _children():
                    send(child, _signal.SIGKILL)
                _signal.sigtimedwait([_signal.SIGCHLD], 0.05)
    except ChildProcessError:
        return


def _children() -> list[int]:
    me = [b"%d" % posix.getpid()]
    pids = [int(name) for name in posix.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if _status_fields(pid)[1:2] == me]


def reap(child: int) -> int | None:
    """Collects ended children, adopted ones too. Returns the wait status of `child` if it ended."""
    while True:
        pid, status = posix.waitpid(-1, posix.WNOHANG)
        if pid == child:
            return status
        if pid == 0:
            return None


def spawn(
    command: list[str],
    environment: dict[str, str],
    group: int,
    mask: set[int],
    file_actions: list[tuple[object, ...]] | None = None,
) -> int:
    """Starts a command in a process group, or in its own for 0, and returns its process id."""
    try:
        return posix.posix_spawnp(
            command[0],
            command,
            environment,
            file_actions=file_actions or (),
            setpgroup=group,
            setsigmask=mask,
            setsigdef=IGNORED_BY_PYTHON,
        )
    except OSError as error:
        if error.errno != 8:  # ENOEXEC
            raise
    # A script with no #! line, which shells and execvp run with sh.
    through_sh = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
    return spawn(through_sh, environment, group, mask, file_actions)


def fork_into(group: int) -> int:
    """Forks into a process group, or into a new one for 0. It exists when either side returns."""
    child = posix.fork()
    try:
        posix.setpgid(child, group)
    except OSError:  # The child was quicker, and has ended or left.
        pass
    return child


def clean_up_like_exec(mask: set[int]) -> None:
    """Closes the descriptors that a new program would not inherit, and sets the signal mask."""
    for fd in map(int, posix.listdir("/proc/self/fd")):
        try:
            if not posix.get_inheritable(fd):
                posix.close(fd)
        except OSError:  # That of the listing itself.
            pass
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def send(pid: int, number: int) -> None:
    try:
        posix.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


def exit_like(status: int) -> None:
    """Ends this process with a child's wait status: by the same code or the same signal."""
    if not posix.WIFSIGNALED(status):
        posix._exit(posix.WEXITSTATUS(status))
    number = posix.WTERMSIG(status)
    _prctl(_PR_SET_DUMPABLE, 0)  # Our core file would replace the child's.
    if number != _signal.SIGKILL:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [number])
    posix.kill(posix.getpid(), number)
    posix._exit(128 + number)
