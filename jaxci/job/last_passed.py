"""Remembers the versions on which each test file or target last passed, for `jaxci bisect`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.config.load import Config
from jaxci.errors import JaxciError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.stored import read_stored
from jaxci.model import Outcome
from jaxci.results.directory import ResultsDirectory
from jaxci.results.run import Run
from jaxci.results.standing import Standing, by_standing

LAST_PASSED = "last-passed.json"
WHOLE_STEP = ""  # In place of a file's name, for a nightly step that has no tests.
_KEPT = 3  # A rerun of one test can pass on the very commit on which its file fails.


class Versions(msgspec.Struct, frozen=True, omit_defaults=True):
    commit: str
    jax: str | None = None
    xla: str | None = None  # Only if a setting chose it, since a pin comes with the commit.

    @staticmethod
    def of(run: Run) -> "Versions":
        software = run.context.software
        xla = re.match(r"([0-9a-f]{40}) \((?!the pin)", software.get("xla", ""))
        jax = software.get("jax") if run.suite or run.compilation else None  # Bazel's is pinned.
        commit = run.context.commit or ""
        # In a JAX checkout the version ends with the commit. No such jax can be installed.
        if (own := re.search(r"\+([0-9a-f]{7,})\b", jax or "")) and commit.startswith(own[1]):
            jax = None
        return Versions(commit, jax, xla[1] if xla else None)


class LastPassed(msgspec.Struct):
    files: dict[str, list[Versions]] = {}  # The newest first.
    format: int = 1

    @staticmethod
    def read(path: Path) -> "LastPassed":
        return read_stored(path, LastPassed, "Delete it.") if path.exists() else LastPassed()

    def add(self, files: Iterable[str], versions: Versions) -> None:
        for file in files:
            earlier = [other for other in self.files.get(file, []) if other != versions]
            self.files[file] = [versions, *earlier][:_KEPT]

    def before(self, file: str, failed_on: Versions) -> Versions | None:
        return next((v for v in self.files.get(file, []) if v != failed_on), None)

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self))


def failing_files(run: Run) -> set[str]:
    groups = [by_standing(run, each) for each in Standing if each.fails]
    return {result.planned.test for group in groups for result in group}


def passing_files(run: Run) -> set[str]:
    with_a_pass = {r.planned.test for r in run.results() if r.outcome is Outcome.PASSED}
    return with_a_pass - failing_files(run)


def remember_passes(config: Config, run: Run, results: ResultsDirectory) -> None:
    """Records what passed in the cache. Writes when the failures last passed into `results`."""
    context = run.context
    if not context.commit:
        return
    key = digest(str(config.root), context.command, context.plugin, context.inventory.accelerator)
    with suppress(JaxciError, OSError):  # Without the record, `jaxci bisect` only needs --good.
        path = Cache(config.settings.cache_dir).directory("last-passed") / f"{key}.json"
        record = LastPassed.read(path)
        if known := {f: record.files[f] for f in sorted(failing_files(run) & record.files.keys())}:
            results.rewrite(LAST_PASSED, msgspec.json.encode(LastPassed(known)))
        if not context.dirty:
            record.add(passing_files(run), Versions.of(run))
            record.write(path)
