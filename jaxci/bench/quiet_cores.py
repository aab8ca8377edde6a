"""Finds the cores that no other program keeps busy."""

import os
import time
from pathlib import Path

_WATCH_SECONDS = 0.03
_IDLE, _IO_WAIT = 3, 4  # Columns of /proc/stat.


def _ticks() -> dict[int, list[int]]:
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    return {
        int(r[0][3:]): list(map(int, r[1:9])) for r in rows if r[0].removeprefix("cpu").isdigit()
    }


def quiet_cores() -> list[int]:
    """Call it while both sides wait, so that what it sees is the same for both.

    A core counts as busy if it never idled meanwhile. If all are, all are returned.
    """
    cores, before = sorted(os.sched_getaffinity(0)), _ticks()
    time.sleep(_WATCH_SECONDS)
    after = _ticks()
    known = [core for core in cores if core in before and core in after]
    idled = [c for c in known if any(after[c][n] > before[c][n] for n in (_IDLE, _IO_WAIT))]
    return idled if idled and known == cores else cores
