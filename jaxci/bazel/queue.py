"""Detects actions stuck in a remote executor's queue, which no Bazel timeout covers."""

import re
import time

# With several actions, Bazel names one that runs if there is any.
_WAITING = re.compile(r"\[([\d,]+) / [\d,]+\].*?\[Sched\] (.+?)(?:; \d+s.*| \.\.\. .*)?$")
_SOME_RUN = re.compile(r"\d+ actions, [1-9]\d* running|actions running")


class QueueWatch:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # The number of finished actions, the name of one that is queued, and since when.
        self._waiting: tuple[str, str, float] | None = None

    def status(self, line: str) -> None:
        if not (match := _WAITING.match(line)) or _SOME_RUN.search(line):
            self._waiting = None
        elif not self._waiting or self._waiting[0] != match[1]:
            self._waiting = match[1], match[2], time.monotonic()

    def overdue(self) -> str | None:
        """An action that has waited too long, while no other ran or finished."""
        late = self._waiting and time.monotonic() - self._waiting[2] > self.seconds
        return self._waiting[1] if self._waiting and late else None
