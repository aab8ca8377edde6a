"""A port server for one lease, speaking portpicker's protocol.

A port is reserved by locking its byte in a file that all leases on the host share, so it is
free again when the lease ends, however that happens.
"""

import _signal
import _socket
import fcntl
import posix

# Below Linux's ephemeral ports, and above the range of portpicker's own server.
_FIRST, _COUNT = 25000, 7768


class PortServer:
    """Raises SIGIO in this process when a client connects; `serve` then answers."""

    SIGNAL = _signal.SIGIO

    def __init__(self, reservations: int) -> None:
        self._reservations = reservations
        self._given: set[int] = set()
        self.address = f"@jaxci-ports-{posix.urandom(8).hex()}"
        self._listener = _socket.socket(_socket.AF_UNIX)
        self._listener.bind("\0" + self.address[1:])
        self._listener.listen(128)
        fcntl.fcntl(self._listener.fileno(), fcntl.F_SETOWN, posix.getpid())
        fcntl.fcntl(self._listener.fileno(), fcntl.F_SETFL, posix.O_ASYNC | posix.O_NONBLOCK)

    def close(self) -> None:
        self._listener.close()

    def serve(self) -> None:
        while True:
            try:
                fd, _ = self._listener._accept()  # type: ignore[attr-defined]
            except BlockingIOError:
                return
            client = _socket.socket(fileno=fd)
            try:
                client.settimeout(1)
                client.recv(64)  # The client's pid. Unused: ports are freed with the lease.
                client.sendall(b"%d\n" % self._reserve())
            except OSError:  # A client that went away needs no port.
                pass
            finally:
                client.close()

    def _reserve(self) -> int:
        """A port that no lease has and nothing is bound to, or 0 if there is none."""
        start = int.from_bytes(posix.urandom(2), "little")
        for step in range(_COUNT):
            port = _FIRST + (start + step) % _COUNT
            if port not in self._given and self._lock(port) and _is_free(port):
                self._given.add(port)
                return port
        return 0

    def _lock(self, port: int) -> bool:
        try:
            fcntl.lockf(self._reservations, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        except OSError:
            return False
        return True


def _is_free(port: int) -> bool:
    for kind in (_socket.SOCK_STREAM, _socket.SOCK_DGRAM):
        probe = _socket.socket(_socket.AF_INET, kind)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        finally:
            probe.close()
    return True
