"""A shard's directory, which has a numbered results directory for each time that it started.

A node that Slurm has given up on can still be running the shard. So a new start never writes
where an earlier one did: it copies the last one's results, and only the newest start counts.
"""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from jaxci.host.files import write_atomically
from jaxci.host.stored import read_stored, readable_json
from jaxci.results.directory import EVENTS
from jaxci.results.exit_codes import Exit

_RECORD = "start.json"
_JUDGED = (Exit.SUCCESS, Exit.BUILD_FAILED, Exit.TESTS_FAILED, Exit.NOTHING_RAN)


class StartRecord(Struct, frozen=True):
    job: str
    node: str
    status: int | None = None  # jaxci's exit code. None while it runs, and if it was killed.
    reason: str = ""  # What stopped it, if its tests did not decide the status.
    format: int = 1

    @property
    def is_finished(self) -> bool:
        return self.status in _JUDGED


class Start(NamedTuple):
    directory: Path
    record: StartRecord

    @property
    def number(self) -> int:
        return int(self.directory.name)

    def save(self) -> None:
        write_atomically(self.directory / _RECORD, readable_json(self.record))


def _directories(shard: Path) -> list[Path]:
    # Listing a directory also makes NFS look again for names that it has cached as missing.
    names = os.listdir(shard) if shard.is_dir() else []
    return [shard / name for name in sorted(filter(str.isdecimal, names), key=int)]


def read_start(directory: Path) -> Start:
    return Start(directory, read_stored(directory / _RECORD, StartRecord, "Leave out --resume."))


def all_starts(shard: Path) -> list[Start]:
    return [read_start(directory) for directory in _directories(shard)]


def last_start(shard: Path) -> Start | None:
    return next(map(read_start, _directories(shard)[-1:]), None)


def begin_start(shard: Path, record: StartRecord, last: Start | None) -> Start:
    """Makes the next start's directory, which appears whole or not at all."""
    partial = shard / f".{os.urandom(4).hex()}.partial"
    partial.mkdir()
    if last:
        _copy_results(last.directory, partial)
    Start(partial, record).save()
    return Start(partial.rename(shard / str(last.number + 1 if last else 1)), record)


def _copy_results(source: Path, target: Path) -> None:
    """In this order, every log that an event names is copied, and listed as jaxci's."""
    if (source / EVENTS).exists():
        # After a power cut, the part of a file that never reached the server reads as NULs.
        (target / EVENTS).write_bytes((source / EVENTS).read_bytes().partition(b"\0")[0])
    for folder in [path for path in source.iterdir() if path.is_dir()]:
        shutil.copytree(folder, target / folder.name, ignore=shutil.ignore_patterns("*.partial"))
    for manifest in source.glob(".jaxci-files"):
        shutil.copy(manifest, target)
