"""Finds the cores that no other program keeps busy."""

import os
import time
from pathlib import Path

_WATCH_SECONDS, _LOOKS = 0.015, 3
_IDLE, _IO_WAIT = 3, 4  # Columns of /proc/stat.


def _ticks() -> dict[int, list[int]]:
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    return {
        int(r[0][3:]): list(map(int, r[1:9])) for r in rows if r[0].removeprefix("cpu").isdigit()
    }


def quiet_cores() -> list[int]:
    """The cores that were idle at some time during a short watch, or all if none was.

    Call it while both sides wait, so that neither's own work counts.
    """
    cores, before = sorted(os.sched_getaffinity(0)), _ticks()
    if not set(cores) <= before.keys():  # A container may number them in its own way.
        return cores
    for _ in range(_LOOKS):
        time.sleep(_WATCH_SECONDS)
        now = _ticks()
        idled = [c for c in cores if any(now[c][n] > before[c][n] for n in (_IDLE, _IO_WAIT))]
        if idled == cores:
            break
    return idled or cores
