"""Limits the size of Bazel's disk cache. Bazel's own GC needs an idle server, which CI lacks."""

import os
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

_SECONDS_BETWEEN = 600


def trim_if_due(directory: Path, mib: int) -> None:
    stamp = directory / "trimmed"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _SECONDS_BETWEEN:
        stamp.touch()
        trim(directory, mib << 20)


def trim(directory: Path, size: int) -> None:
    """Deletes the least recently used files. Bazel updates a file's mtime when it reads it."""
    files = []
    for folder, _, names in chain(os.walk(directory / "ac"), os.walk(directory / "cas")):
        for path in (os.path.join(folder, name) for name in names):
            with suppress(OSError):
                status = os.stat(path)
                files.append((status.st_mtime, status.st_size, path))
    for _, own_size, path in sorted(files, reverse=True):
        if (size := size - own_size) < 0:
            with suppress(OSError):
                os.unlink(path)
