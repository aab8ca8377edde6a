"""The cores and memory that this process may use, also inside a container."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Machine(NamedTuple):
    cores: int
    memory: int  # MiB

    def room_for_tests(self, memory_each: int) -> int:
        return max(1, min(self.cores, round(self.memory / memory_each)))


def measure(cgroup: Path = Path("/sys/fs/cgroup")) -> Machine:
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    version_1 = _numbers(cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us")
    if quota := _numbers(cgroup / "cpu.max") or version_1:
        cores = min(cores, max(1, quota[0] // quota[-1]))
    limits = _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")
    return Machine(cores, min([memory, *limits]) >> 20)


def shared_memory(path: Path = Path("/dev/shm")) -> int | None:
    """The size of /dev/shm in MiB: 0 if it cannot be written, and None if it has no limit."""
    if not os.access(path, os.W_OK | os.X_OK):
        return 0
    return shutil.disk_usage(path).total >> 20 or None


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine


def _numbers(*paths: Path) -> list[int]:
    """Reads cgroup limits. Returns [] if there is no limit, which is written as `max` or -1."""
    try:
        words = [word for path in paths for word in path.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
