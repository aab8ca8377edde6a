"""The host-wide record of leases: a directory with one file for each request.

A file counts only while some process holds a `flock` on it, so the kernel ends the lease of
anything that dies and a reboot ends them all. Whoever arrives or leaves takes the directory's
own lock, drops dead files and grants what now fits. Every jaxci version on a host shares this
format, which docs/architecture.md describes: add to it, never change it.
"""

import fcntl
import posix
import time

from .placement import LeaseRequest, Load, Share, grants

TYPE_CHECKING = False  # The real one would import typing.
if TYPE_CHECKING:
    from collections.abc import Callable

# A killed holder wakes nobody, so waiters also poll, and schedule if nobody else has lately.
_POLL_SECONDS = 0.05
_SLOWEST_POLL_SECONDS = 2.0
_LOOK_BACK = 16
_MAX_RECORD_BYTES = 1 << 16
_SAFE = posix.O_NOFOLLOW | posix.O_NONBLOCK


class Lease:
    """A granted request. `chosen` indexes its shares. `fd` keeps it alive."""

    def __init__(self, name: str, fd: int, request: LeaseRequest, waited: float = 0.0) -> None:
        self.name = name
        self.fd = fd
        self.request = request
        self.waited = waited
        self.chosen = _chosen(name)


class Ledger:
    def __init__(self, path: str, notify: "Callable[[str], None]") -> None:
        self._notify = notify
        self._dir = posix.open(path, posix.O_RDONLY | posix.O_DIRECTORY | posix.O_NOFOLLOW)

    def close(self) -> None:
        posix.close(self._dir)

    def identity(self) -> tuple[int, int]:
        status = posix.fstat(self._dir)
        return status.st_dev, status.st_ino

    def acquire(self, request: LeaseRequest, notice: str = "") -> Lease:
        """Blocks until the request is granted. `notice` goes to `notify` if it has to wait."""
        with _Locked(self._dir):
            name, fd = self._enter(request)
            # In a burst, a pass for each arrival would keep the holders from leaving.
            if not self._is_behind_equal_request(name) and (held := self._schedule().get(name)):
                return Lease(held, fd, request)
            fifo = self._make_wakeup_fifo(name)
        try:
            if notice:
                self._notify(notice)
            started = time.monotonic()
            held = self._wait(name, fd, fifo)
            return Lease(held, fd, request, time.monotonic() - started)
        except BaseException:
            posix.close(fd)
            raise
        finally:
            posix.close(fifo)
            self._remove(f"bell.{name}")

    def seize(self, request: LeaseRequest) -> Lease:
        """Holds all the request's shares at once, beside any leases that are already on them."""
        with _Locked(self._dir):
            name, fd = self._enter(request)
            return Lease(self._grant(name, list(range(len(request.shares)))), fd, request)

    def release(self, lease: Lease) -> None:
        # Removing the file ends the lease even if a stray process still has its descriptor.
        with _Locked(self._dir):
            self._remove(lease.name)
            self._schedule()
        posix.close(lease.fd)

    def entries(self) -> list[tuple[str, LeaseRequest, list[int]]]:
        """Every live request: its name, and the shares that it holds (none while it waits)."""
        found = []
        with _Locked(self._dir):
            for name in sorted(posix.listdir(self._dir)):
                if name.startswith(("held.", "wait.")) and (request := self._read(name)):
                    found.append((name, request, _chosen(name) if name[0] == "h" else []))
        return found

    def open_shared(self, name: str) -> int:
        """Opens a file that every user may write, and creates it if need be."""
        try:
            return self._open(name)
        except FileNotFoundError:
            with _Locked(self._dir):
                return self._open_or_create(name)

    def _open_or_create(self, name: str) -> int:
        try:
            return self._open(name)
        except FileNotFoundError:
            return self._create(name)

    def _open(self, name: str) -> int:
        fd = posix.open(name, posix.O_RDWR | _SAFE, dir_fd=self._dir)
        if posix.fstat(fd).st_nlink != 1:
            posix.close(fd)
            raise PermissionError(f"{name} in the lock directory is a link; remove it")
        return fd

    def _create(self, name: str) -> int:
        """Creates a file that every user may write. The caller holds the directory's lock."""
        # The umask is shared with other threads, so the mode is set afterwards. The file gets
        # its name last, or a kill in between would leave one that other users cannot open.
        self._remove("new")
        fd = posix.open("new", posix.O_RDWR | posix.O_CREAT | posix.O_EXCL, dir_fd=self._dir)
        posix.fchmod(fd, 0o666)
        posix.rename("new", name, src_dir_fd=self._dir, dst_dir_fd=self._dir)
        return fd

    def _remove(self, name: str) -> None:
        try:
            posix.unlink(name, dir_fd=self._dir)
        except FileNotFoundError:
            pass

    def _next_ticket(self) -> int:
        fd = self._open_or_create("tickets")
        try:
            ticket = int.from_bytes(posix.pread(fd, 5, 0), "little") + 1
            posix.pwrite(fd, ticket.to_bytes(5, "little"), 0)
        finally:
            posix.close(fd)
        return ticket

    def _enter(self, request: LeaseRequest) -> tuple[str, int]:
        request.arrived = time.time()
        while True:
            request.ticket = self._next_ticket()
            name = f"wait.{request.ticket:013d}.{_queue(request):x}"
            if posix.access(name, posix.F_OK, dir_fd=self._dir):
                continue  # A power cut can set the counter back.
            fd = self._create(name)
            fcntl.flock(fd, fcntl.LOCK_EX)
            posix.write(fd, _encode(request))
            return name, fd

    def _read(self, name: str) -> LeaseRequest | None:
        """The request in a file, or None after dropping a file that nobody holds."""
        try:
            fd = posix.open(name, posix.O_RDONLY | _SAFE, dir_fd=self._dir)
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _decode(name, posix.read(fd, _MAX_RECORD_BYTES))
        finally:
            posix.close(fd)
        self._remove(name)
        self._remove(f"bell.wait.{name[5:].rpartition('.')[0] if name[0] == 'h' else name[5:]}")
        return None

    def _is_behind_equal_request(self, name: str) -> bool:
        """Whether an equal request is waiting just ahead, so that this one cannot fit either."""
        ticket = int(name[5:18])
        for earlier in range(ticket - 1, max(0, ticket - _LOOK_BACK), -1):
            if self._read(f"wait.{earlier:013d}{name[18:]}"):
                return True
        return False

    def _schedule(self) -> dict[str, str]:
        """Grants what fits, and returns the new name of each waiter that it granted."""
        names = sorted(posix.listdir(self._dir))
        waiters = [name for name in names if name.startswith("wait.")]
        if not waiters:
            return {}
        posix.utime(self._dir)
        load = Load()
        for name in names:
            if name.startswith("held.") and (request := self._read(name)):
                load.add(request, _chosen(name))
        queues: dict[str, list[str]] = {}
        for name in waiters:
            queues.setdefault(name[19:], []).append(name)
        live = [filter(None, map(self._read, queue)) for queue in queues.values()]
        return {r.name: self._grant(r.name, chosen) for r, chosen in grants(load, [*live])}

    def _grant(self, name: str, chosen: list[int]) -> str:
        held = f"held.{name[5:]}.{sum([1 << index for index in chosen]):x}"
        posix.rename(name, held, src_dir_fd=self._dir, dst_dir_fd=self._dir)
        try:
            # A reader sees a writer come and go as a hang-up. Nothing is written.
            posix.close(posix.open(f"bell.{name}", posix.O_WRONLY | _SAFE, dir_fd=self._dir))
        except OSError:  # It is not asleep: it is this process, or has just died.
            pass
        return held

    def _make_wakeup_fifo(self, name: str) -> int:
        """Makes the FIFO that the granting process opens to wake this waiter."""
        self._remove(f"bell.{name}")
        posix.mkfifo(f"bell.{name}", dir_fd=self._dir)
        fd = posix.open(f"bell.{name}", posix.O_RDONLY | _SAFE, dir_fd=self._dir)
        posix.fchmod(fd, 0o666)
        return fd

    def _wait(self, name: str, fd: int, fifo: int) -> str:
        import select

        poller = select.poll()
        poller.register(fifo, select.POLLIN)
        interval = _POLL_SECONDS
        while posix.access(name, posix.F_OK, dir_fd=self._dir):
            if poller.poll(interval * 1000) and posix.access(name, posix.F_OK, dir_fd=self._dir):
                time.sleep(interval)  # Woken without a grant: poll would now return at once.
            if not 0 <= time.time() - posix.fstat(self._dir).st_mtime < _POLL_SECONDS * 4:
                with _Locked(self._dir):
                    self._schedule()
            # Ever less often, so that a long queue costs little.
            interval = min(interval * 2, _SLOWEST_POLL_SECONDS)
        # The descriptor follows the rename, which spares a listing of the whole queue.
        held = posix.readlink(f"/proc/self/fd/{fd}").rpartition("/")[2]
        if not held.startswith("held.") or held.endswith("(deleted)"):
            raise FileNotFoundError("the lock directory was emptied while in use")
        return held


class _Locked:
    """Excludes every other user of the directory, also forks that share the descriptor."""

    def __init__(self, directory: int) -> None:
        self._fd = posix.open(".", posix.O_RDONLY, dir_fd=directory)

    def __enter__(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        posix.close(self._fd)


def _mask(name: str) -> int:
    return int(name.rpartition(".")[2], 16)


def _chosen(name: str) -> list[int]:
    mask = _mask(name)
    return [index for index in range(mask.bit_length()) if mask >> index & 1]


def _queue(request: LeaseRequest) -> int:
    """A hash of what the request asks for, so that equal requests share a queue."""
    wanted = sorted([(s.device, s.capacity, s.memory, s.slots) for s in request.shares])
    return int.from_bytes(repr((request.count, wanted)).encode(), "big") % (2**64 - 59)


def _encode(request: LeaseRequest) -> bytes:
    lines = [f"{request.count} {request.arrived:.3f} {' '.join(request.owner.split())[:300]}"]
    lines += [f"{s.device} {s.capacity} {s.memory} {s.slots}" for s in request.shares]
    return "\n".join(lines).encode(errors="replace")


def _decode(name: str, record: bytes) -> LeaseRequest:
    head, *lines = record.decode(errors="replace").split("\n")
    try:
        count, arrived, owner = head.split(" ", 2)
        rows = [line.split() for line in lines]
        shares = [Share(row[0], int(row[1]), int(row[2]), int(row[3])) for row in rows]
        request = LeaseRequest(int(count), shares, owner)
        request.name, request.ticket, request.arrived = name, int(name[5:18]), float(arrived)
        if name[0] == "h" and _mask(name) >> len(shares):
            raise IndexError  # It holds a share that it does not list.
    except (ValueError, IndexError):
        # Someone holds this, and nobody can tell which devices: granting more would be a guess.
        raise OSError(f"{name} in the lock directory is in use but unreadable") from None
    return request
