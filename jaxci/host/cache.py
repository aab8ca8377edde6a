"""jaxci's cache directory. Entries are keyed by hash, and created atomically by a rename."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxci.errors import MachineError
from jaxci.host.locks import locked
from jaxci.standalone.linux import is_locked

_LONGEST_RUN_SECONDS = 7 * 24 * 3600


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def directory(self, name: str) -> Path:
        """Returns a plain subdirectory, for a tool such as uv that does its own locking."""
        path = self.root / name
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary directory, after removing those that killed runs left behind."""
        parent, host = self.directory("scratch"), f".{digest(os.uname().nodename)[:6]}"
        with ExitStack() as stack:
            with locked(parent):
                for other in parent.iterdir():
                    with suppress(OSError):  # Gone, or another user's.
                        if _is_abandoned(other, host):
                            shutil.rmtree(other, ignore_errors=True)
                path = parent / f"{os.urandom(4).hex()}{host}"
                try:
                    path.mkdir(0o700)
                except OSError as error:
                    raise self._unwritable(error) from None
                stack.enter_context(locked(path))
            stack.callback(shutil.rmtree, path, ignore_errors=True)
            yield path

    def entry_path(self, name: str, key: str) -> Path:
        return self.root / "tools" / f"{name}-{digest(key)}"

    def entry(self, name: str, key: str, build: Callable[[Path], None]) -> Path:
        """Returns the directory for `key`, calling `build` to fill it if it is not cached yet."""
        entry = self.entry_path(name, key)
        if entry.is_dir():
            return entry
        parent = self.directory("tools")
        try:
            with locked(parent / f".{entry.name}.lock", f"another jaxci to set up {name}"):
                if not entry.is_dir():
                    _build(entry, build)
        except OSError as error:
            raise self._unwritable(error) from None
        return entry

    def _unwritable(self, error: OSError) -> MachineError:
        return MachineError(
            f"Cannot write the cache in {self.root}: {error}.",
            "Free some space, or set JAXCI_CACHE_DIR to a directory that you can write.",
        )


def _is_abandoned(scratch: Path, host: str) -> bool:
    """A cluster's nodes share the cache, and NFS shows a directory's lock only on its own host."""
    is_recent = time.time() - scratch.stat().st_mtime < _LONGEST_RUN_SECONDS
    return not (scratch.suffix not in ("", host) and is_recent) and not is_locked(str(scratch))


def _build(entry: Path, build: Callable[[Path], None]) -> None:
    for abandoned in entry.parent.glob(f".{entry.name}.*.partial"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A new name each time, since a child of a killed run may still be writing to the old one.
    partial = entry.with_name(f".{entry.name}.{os.urandom(4).hex()}.partial")
    partial.mkdir()
    try:
        build(partial)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
