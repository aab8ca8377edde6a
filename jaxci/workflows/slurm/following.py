"""Follows a shard's event log while its node writes it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.host.listener import Counts
from jaxci.model import Event, RunStarted
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import standing

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class EventFollower:
    """Counts a shard's tests for the progress bar. The verdict comes from the merge instead."""

    def __init__(self) -> None:
        self.counts = Counts()
        self.in_all_shards = 0  # The tests that it has collected, its own among them.
        self.failures: list[TestResult] = []
        self._path: Path | None = None
        self._offset = 0
        self._run: Run | None = None

    def follow(self, path: Path) -> None:
        """Reads what is new. Another path is another start, whose log begins with a copy."""
        if path != self._path:
            self._path, self._offset, self._run = path, 0, None
        try:
            with path.open("rb") as file:
                if file.seek(0, 2) < self._offset:  # The shard started from the beginning.
                    self._offset = 0
                file.seek(self._offset)
                lines = file.read().rpartition(b"\n")[0]
        except OSError:
            return
        if lines:
            self._offset += len(lines) + 1
            for line in lines.splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self._apply(_DECODER.decode(line))
            self._count()

    def _apply(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._run = Run(event.context)
        elif self._run:
            self._run.apply(event)

    def _count(self) -> None:
        if run := self._run:
            results = run.results()
            done = [r for r in results if r.attempts and not r.last.interference]
            self.failures = [r for r in done if standing(r, run.has_golden_list).fails]
            self.counts = Counts(len(done), len(results), len(self.failures))
            others = sum(file.in_other_shards for file in run.collected.values())
            self.in_all_shards = len(results) + others
