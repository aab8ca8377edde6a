"""Places a benchmark's threads on cores."""

import os
import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

_CORES = sorted(os.sched_getaffinity(0))


def place_threads(layout: int, allowed: Sequence[int] = _CORES) -> None:
    """Gives each thread the core that it has on the other side. Layout 0 frees them again.

    Left to the scheduler, two threads share a core in one process and not in the next, which can
    halve its speed. Threads are known by name, so one more on a side does not shift the others.
    """
    cores = random.Random(layout).sample(allowed, len(allowed))
    others = cores[1:] if len(cores) > 3 else cores
    seen: Counter[str] = Counter()
    for thread in sorted(map(int, os.listdir("/proc/self/task"))):
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", errors="replace") as file:
            name = file.read()
            seen[name] += 1
            index = random.Random(f"{layout} {name}").randrange(len(others)) + seen[name]
            own = cores[0] if thread == os.getpid() else others[index % len(others)]
            os.sched_setaffinity(thread, [own] if layout else cores)
