"""What earlier runs of a suite showed: how long its tests take, and why they fail."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.results.run import Run
from jaxci.results.standing import standing
from jaxci.results.triage import causes
from jaxci.suite.backlog import Forecast

_WORTH_KEEPING_SECONDS = 0.05


class _Record(msgspec.Struct):
    format: int = 1
    seconds: dict[str, float] = {}
    fatal: set[str] = set()  # Tests that ended their worker.
    causes: dict[str, list[str]] = {}  # By file.
    failed: set[str] = set()
    red: set[str] = set()  # Those of them that failed the run.
    sources: dict[str, str] = {}  # A digest of each file.


class SuiteHistory:
    """Kept in the cache. It orders the tests, and tells known failures from new ones."""

    def __init__(self, cache: Cache, root: str, backend: str) -> None:
        self._path = cache.directory("suite-history") / f"{digest(root, backend)}.json"
        self._record = self._read()
        self._sources: dict[str, str] = {}

    def note_sources(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def _read(self) -> _Record | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Record)
        except (OSError, msgspec.DecodeError):
            return None

    def forecast(self) -> Forecast:
        if not (last := self._record):
            return Forecast()
        changed = {
            file for file, source in self._sources.items() if last.sources.get(file) != source
        }
        return Forecast(last.seconds, last.fatal, last.failed, last.red, changed)

    def causes(self) -> list[str] | None:
        if not self._record:
            return None
        return sorted({cause for found in self._record.causes.values() for cause in found})

    def add(self, run: Run, directory: Path, whole_files: bool) -> None:
        record = self._read() or _Record()  # Read again: another shard may have ended meanwhile.
        for result in run.results():
            if result.attempts:
                record.seconds.pop(result.id, None)
                _note(record.fatal, result.id, result.attempts[0].outcome.is_fatal)
                _note(record.failed, result.id, result.outcome.is_failure)
                _note(record.red, result.id, standing(result, run.has_golden_list).fails)
                if (seconds := result.attempts[0].seconds) >= _WORTH_KEEPING_SECONDS:
                    record.seconds[result.id] = seconds
            if whole_files:
                record.causes.pop(result.planned.test, None)
        record.sources |= self._sources
        by_file = defaultdict(set, {file: set(found) for file, found in record.causes.items()})
        for cause, results in causes(run, directory).items():
            for result in results:
                by_file[result.planned.test].add(cause)
        record.causes = {file: sorted(found) for file, found in by_file.items()}
        with suppress(OSError):
            write_atomically(self._path, msgspec.json.encode(record))


def _note(tests: set[str], id: str, belongs: bool) -> None:
    if belongs:
        tests.add(id)
    else:
        tests.discard(id)
