"""The directory in which a suite's workers share compiled programs, for one run or for many."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.host.files import write_atomically
from jaxci.standalone.digests import MISSING
from jaxci.suite.build import BuildFingerprint, is_native

_PRUNING_SECONDS = 120


class _Generation(msgspec.Struct):
    name: str
    libraries: dict[str, str]


class CompilationCache:
    """Compiled programs for one run, in which the build cannot change."""

    def __init__(self, directory: Path, root: Path, limit: int) -> None:
        """`limit` is in MiB, for all the caches under `root`."""
        self._root, self._limit, self._pruned_at = root, limit << 20, time.monotonic()
        self.path = directory
        self.path.mkdir(parents=True, exist_ok=True)

    def depends_on(self, digests: Mapping[str, str]) -> None:
        """Notes files that the tests have loaded."""

    def prune_now_and_then(self) -> None:
        if time.monotonic() - self._pruned_at > _PRUNING_SECONDS:
            self.prune()

    def prune(self) -> None:
        """Removes the programs that were used longest ago, until the rest are within the limit."""
        entries = []
        for path in self._root.glob("**/programs-*/*"):
            with suppress(OSError):  # Another run may be pruning too.
                found = path.stat()
                entries.append((found.st_mtime, found.st_size, path))
        excess = sum(size for _, size, _ in entries) - self._limit
        for _, size, path in sorted(entries) if excess > 0 else ():
            with suppress(OSError):
                path.unlink()
            if (excess := excess - size) <= 0:
                break
        self._pruned_at = time.monotonic()


class LastingCache(CompilationCache):
    """Compiled programs, which are dropped when a library that their tests loaded has changed.

    The directory's key has the backend's libraries. But a plugin may load part of its compiler
    only for certain programs, and that is known only once they have run.
    """

    def __init__(self, directory: Path, root: Path, limit: int, build: BuildFingerprint) -> None:
        directory.mkdir(exist_ok=True)
        self._record = directory / "libraries.json"
        try:
            self._generation = msgspec.json.decode(self._record.read_bytes(), type=_Generation)
        except (OSError, msgspec.DecodeError):
            self._generation = _Generation("", {})
        changed = build.changed(self._generation.libraries)
        if not self._generation.name or any(build.digest(key) != MISSING for key in changed):
            for old in directory.glob("programs-*"):
                shutil.rmtree(old, ignore_errors=True)
            self._generation = _Generation(f"programs-{os.urandom(4).hex()}", {})
            write_atomically(self._record, msgspec.json.encode(self._generation))
        super().__init__(directory / self._generation.name, root, limit)

    def depends_on(self, digests: Mapping[str, str]) -> None:
        libraries = {path: digest for path, digest in digests.items() if is_native(path)}
        if libraries.keys() - self._generation.libraries.keys():
            self._generation.libraries = libraries | self._generation.libraries
            write_atomically(self._record, msgspec.json.encode(self._generation))
