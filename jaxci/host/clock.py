"""A clock for timeouts that stands still while this process is suspended."""

import time

_LONGEST_STEP_SECONDS = 0.5


class RunningClock:
    """Read it several times a second. A longer gap is Ctrl-Z, a frozen container or the like."""

    def __init__(self) -> None:
        self._last_read = time.monotonic()
        self._seconds = 0.0

    def now(self) -> float:
        real = time.monotonic()
        self._seconds += min(real - self._last_read, _LONGEST_STEP_SECONDS)
        self._last_read = real
        return self._seconds
