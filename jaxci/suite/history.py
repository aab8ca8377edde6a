"""What earlier runs of a suite showed: how long its tests take, and why they fail."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.results.run import Run
from jaxci.results.triage import causes
from jaxci.suite.backlog import Forecast

_WORTH_KEEPING_SECONDS = 0.05


class _Record(msgspec.Struct):
    format: int = 1
    seconds: dict[str, float] = {}
    fatal: set[str] = set()  # Tests that ended their worker.
    causes: dict[str, list[str]] = {}  # By file.


class SuiteHistory:
    """Kept in the cache. It affects only the order of tests and the NEW marks of triage."""

    def __init__(self, cache: Cache, root: str, backend: str) -> None:
        self._path = cache.directory("suite-history") / f"{digest(root, backend)}.json"
        self._record = self._read()

    def _read(self) -> _Record | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Record)
        except (OSError, msgspec.DecodeError):
            return None

    def forecast(self) -> Forecast:
        return Forecast(self._record.seconds, self._record.fatal) if self._record else Forecast()

    def causes(self) -> list[str] | None:
        if not self._record:
            return None
        return sorted({cause for found in self._record.causes.values() for cause in found})

    def add(self, run: Run, directory: Path, whole_files: bool) -> None:
        record = self._read() or _Record()  # Read again: another shard may have ended meanwhile.
        for result in run.results():
            if result.attempts:
                record.seconds.pop(result.id, None)
                record.fatal.discard(result.id)
                if result.attempts[0].outcome.is_fatal:
                    record.fatal.add(result.id)
                if (seconds := result.attempts[0].seconds) >= _WORTH_KEEPING_SECONDS:
                    record.seconds[result.id] = seconds
            if whole_files:
                record.causes.pop(result.planned.test, None)
        by_file = defaultdict(set, {file: set(found) for file, found in record.causes.items()})
        for cause, results in causes(run, directory).items():
            for result in results:
                by_file[result.planned.test].add(cause)
        record.causes = {file: sorted(found) for file, found in by_file.items()}
        with suppress(OSError):
            write_atomically(self._path, msgspec.json.encode(record))
