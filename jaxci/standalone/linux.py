"""Process facilities of Linux that Python has no cheap wrapper for."""

import _ctypes
import _signal
import fcntl
import posix

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_PRCTL = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]

# Python ignores these for itself, and a program that it starts would inherit that.
IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)


def _prctl(option: int, value: int) -> None:
    if _ctypes.call_function(_PRCTL, (option, value, 0, 0, 0)) != 0:
        raise OSError(f"this kernel refuses prctl({option})")


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_ends(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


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
    me, found = b"%d" % posix.getpid(), []
    for name in posix.listdir("/proc"):
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                    if file.read().rpartition(b")")[2].split()[1] == me:
                        found.append(int(name))
            except (OSError, IndexError):  # It ended meanwhile.
                continue
    return found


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
