"""File locks between jaxci processes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxci.host.listener import notify


@contextmanager
def locked(path: Path, waiting_for: str = "") -> Iterator[None]:
    """Holds a lock that the kernel drops if this process dies. `path` may be a directory."""
    fd = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting_for:
                notify(f"waiting for {waiting_for}")
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
