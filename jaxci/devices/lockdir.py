"""The lock directory that every user of the host shares."""

import os
import pwd
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.standalone.ledger import Ledger
from jaxci.standalone.placement import Share

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # The kernel's PROC_PID_INIT_INO.


class LedgerEntry(NamedTuple):
    """A live request. It holds `shares`, or waits if there are none."""

    name: str
    owner: str
    arrived: float
    count_wanted: int
    shares: list[Share]


def ledger_path(lock_dir: Path) -> Path:
    # Its own directory, without the sticky bit, so that anyone can drop a dead lease.
    return lock_dir.resolve() / "leases"


def open_ledger(lock_dir: Path) -> Ledger:
    path = ledger_path(lock_dir)
    try:
        _make_public_directory(path)
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            raise PermissionError(0, "Permission denied")
        return Ledger(str(path), notify)
    except OSError as error:
        raise MachineError(
            f"Cannot use the lock directory {path}: {error.strerror}.",
            "Everyone who shares the devices must be able to write it: have its owner run "
            "`chmod 777` on it, or agree on another JAXCI_LOCK_DIR.",
        ) from None


def _make_public_directory(path: Path) -> None:
    """Like `mkdir -p` with a umask of 0. Changing the umask would affect other threads."""
    if not path.parent.exists():
        _make_public_directory(path.parent)
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(path.stat().st_mode | 0o777)


def entries(ledger: Ledger) -> list[LedgerEntry]:
    return [
        LedgerEntry(
            name, request.owner, request.arrived, request.count, [request.shares[i] for i in held]
        )
        for name, request, held in ledger.entries()
    ]


def owner_name() -> str:
    """Tells this job's leases from all others, also from those of other threads and containers."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = f"uid {os.getuid()}"
    with suppress(OSError):
        if (namespace := os.stat("/proc/self/ns/pid").st_ino) != _HOST_PID_NAMESPACE:
            user += f" in namespace {namespace}"
    return f"{user} (pid {threading.get_native_id()})"  # In the main thread, that is the pid.
