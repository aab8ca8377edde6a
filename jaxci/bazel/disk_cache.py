"""Keeps Bazel's disk cache within a size. Its collector needs an idle server, which CI lacks."""

import os
import time
from contextlib import suppress
from pathlib import Path

_SECONDS_BETWEEN = 600


def trim_now_and_then(directory: Path, mib: int) -> None:
    stamp = directory / "trimmed"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _SECONDS_BETWEEN:
        stamp.touch()
        trim(directory, mib << 20)


def trim(directory: Path, size: int) -> None:
    """Removes what was used longest ago: Bazel sets a file's time whenever it reads it."""
    files = []
    for folder, _, names in (
        entry for kind in ("ac", "cas") for entry in os.walk(directory / kind)
    ):
        for path in (os.path.join(folder, name) for name in names):
            with suppress(OSError):
                status = os.stat(path)
                files.append((status.st_mtime, status.st_size, path))
    for _, own_size, path in sorted(files, reverse=True):
        if (size := size - own_size) < 0:
            with suppress(OSError):
                os.unlink(path)
