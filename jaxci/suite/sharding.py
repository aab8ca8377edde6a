"""Splits a suite's tests among runners. Every machine that has the same durations splits alike."""

import heapq
from hashlib import blake2b
from pathlib import Path

import msgspec

from jaxci.host.cache import digest
from jaxci.host.files import write_atomically
from jaxci.host.stored import read_stored, readable_json
from jaxci.results.run import Run

_WORTH_KEEPING_SECONDS = 0.02  # A hash spreads the many quicker ones well enough.


class _Durations(msgspec.Struct):
    format: int
    seconds: dict[str, float]


def _key(id: str) -> str:
    """Without the directories, which depend on where pytest starts."""
    file, _, test = id.partition("::")
    return f"{file.rpartition('/')[2]}::{test}"


class Sharding:
    def __init__(self, shard: tuple[int, int], durations: Path | None) -> None:
        self._index, self._count = shard[0] - 1, shard[1]
        self._assigned: dict[str, int] = {}
        seconds = _read(durations) if durations else {}
        loads = [(0.0, index) for index in range(self._count)]
        for key in sorted(seconds, key=lambda key: (-seconds[key], key)):
            load, self._assigned[key] = loads[0]
            heapq.heapreplace(loads, (load + seconds[key], self._assigned[key]))

    def digest(self) -> str:
        return digest(repr(sorted(self._assigned.items())))

    def takes(self, id: str) -> bool:
        if self._count == 1:
            return True
        if (index := self._assigned.get(key := _key(id))) is None:
            hashed = blake2b(key.encode(errors="replace"), digest_size=8).digest()
            index = int.from_bytes(hashed) % self._count
        return index == self._index


def _read(path: Path) -> dict[str, float]:
    return read_stored(path, _Durations, "Make one with `jaxci merge --write-durations`.").seconds


def write_durations(path: Path, run: Run) -> None:
    seconds = {_key(r.id): round(sum(a.seconds for a in r.attempts), 2) for r in run.results()}
    kept = {key: value for key, value in seconds.items() if value >= _WORTH_KEEPING_SECONDS}
    write_atomically(path, readable_json(_Durations(1, kept)))
