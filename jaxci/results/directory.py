"""The results directory. A list of the files that jaxci wrote keeps them apart from a user's."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.host.files import atomic_writer, read_ends, write_atomically
from jaxci.host.listener import current_listener
from jaxci.host.locks import locked
from jaxci.host.logs import MAX_LOG_BYTES, gap
from jaxci.results.gitignore import ignore

EVENTS, RESULTS, JUNIT, SUMMARY = "events.jsonl", "results.json", "junit.xml", "summary.md"
PAGE = "report.html"
COVERAGE = "coverage-parts"  # A directory, in which each of a suite's workers keeps its data.
RUNS, CELLS = "runs", "cells"  # Directories with the results of a bisection's or a matrix's jobs.
OPERATIONS = "operations"  # A directory, in which workers log the operations that tests use.
SLURM = "slurm-shards"  # A directory, in which the jobs of `jaxci suite --slurm` write.
_DIRECTORIES = (COVERAGE, OPERATIONS, RUNS, CELLS, SLURM)
_MANIFEST = ".jaxci-files"


class ResultsDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, name: str) -> Path:
        """The path for a new file. It is listed first, so that a kill leaves none unlisted."""
        path = self.path / name
        self._refuse_foreign(name)
        self.note(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def subdirectory(self, name: str) -> Path:
        """The path of one of the directories above. The caller creates it."""
        if name not in self._names():
            self.claim(name)
        return self.path.absolute() / name

    def rewrite(self, name: str, content: str | bytes) -> None:
        """Writes a file that this run may have written before."""
        write_atomically(self.path / name if name in self._names() else self.claim(name), content)

    def note(self, name: str) -> None:
        """Lists a file as jaxci's, for the next run to remove and for git to ignore."""
        for each in (_MANIFEST, name):
            ignore(self.path, each)
        with (self.path / _MANIFEST).open("a") as manifest:
            manifest.write(f"{name}\n")

    def write(self, name: str, content: str | bytes) -> None:
        write_atomically(self.claim(name), content)

    def write_parts(self, name: str, parts: Iterable[bytes]) -> None:
        with atomic_writer(self.claim(name)) as file:
            file.writelines(parts)

    def new_log_name(self, title: str, suffix: str = "log") -> str:
        stem = re.sub(r"[^\w-]+", ".", title, flags=re.ASCII).strip(".")
        if len(stem) > 150:
            stem = f"{stem[:130]}.{digest(title)}"
        name, number = f"logs/{stem}.{suffix}", 1
        while os.path.lexists(self.path / name):
            number += 1
            name = f"logs/{stem}.{number}.{suffix}"
        return name

    def keep_log(self, title: str, source: Path, suffix: str = "log") -> str:
        """Copies a log, less its middle if it is huge. Returns its name, or "" if it is gone."""
        try:
            original = source.open("rb")
        except OSError:
            return ""
        name, half = self.new_log_name(title, suffix), MAX_LOG_BYTES // 2
        with original, atomic_writer(self.claim(name)) as copy:
            size = os.fstat(original.fileno()).st_size
            copy.write(original.read(min(size, half)))
            if size > MAX_LOG_BYTES:
                copy.write(gap(size - MAX_LOG_BYTES))
                original.seek(size - half)
            copy.write(original.read(max(0, min(size - half, half))))
        return name

    def _refuse_foreign(self, name: str) -> None:
        if os.path.lexists(self.path / name):
            raise UsageError(
                f"{self.path / name} exists, and jaxci did not write it.",
                "Move it, or choose another --results-dir.",
            )

    def _names(self) -> list[str]:
        manifest = self.path / _MANIFEST
        return manifest.read_text(errors="replace").splitlines() if manifest.exists() else []

    def files(self) -> list[Path]:
        """What jaxci has written here."""
        return [self.path / name for name in (_MANIFEST, *self._names()) if name]

    def remove_reports(self) -> None:
        """Removes whatever states a verdict. The events and the logs stay."""
        names = [name for name in self._names() if name]
        kept = [name for name in names if name in (EVENTS, *_DIRECTORIES) or "/" in name]
        for name in set(names).difference(kept):
            (self.path / name).unlink(missing_ok=True)
        if names:
            write_atomically(self.path / _MANIFEST, "".join(f"{name}\n" for name in kept))

    def was_written_since(self, moment: float) -> bool:
        manifest = self.path / _MANIFEST
        return manifest.exists() and manifest.stat().st_mtime >= moment

    def holds_run(self) -> bool:
        return EVENTS in self._names() and (self.path / EVENTS).is_file()

    def clear(self, resuming: bool = False, keep: str = "") -> None:
        """Removes an earlier run's files and nothing else; to resume it, only its reports.

        `keep` names one file or directory that stays in any case.
        """
        manifest, root = self.path / _MANIFEST, self.path.resolve()
        names = self._names()
        for name in (EVENTS, RESULTS, JUNIT, SUMMARY):
            if name not in names:
                self._refuse_foreign(name)
        reports = {RESULTS, JUNIT, SUMMARY, PAGE}.intersection(names)
        for name in reports if resuming else filter(None, names):
            path = root / name
            if name == keep or not path.parent.resolve().is_relative_to(root):
                continue
            if name in _DIRECTORIES:
                shutil.rmtree(path, ignore_errors=True)
            elif not path.is_dir():
                path.unlink(missing_ok=True)
        if not resuming:
            with suppress(OSError):
                (root / "logs").rmdir()
            if keep and keep in names:
                write_atomically(manifest, f"{keep}\n")
            else:
                manifest.unlink(missing_ok=True)


def read_log_end(directory: Path, name: str, size: int) -> str:
    """Returns nothing for a name that leads out of `directory`, since results may be untrusted."""
    path = directory / name
    inside = name and "\0" not in name and path.resolve().is_relative_to(directory.resolve())
    return read_ends(path, size)[1] if inside and path.is_file() else ""


@contextmanager
def fresh_results(path: Path, resume: bool = False) -> Iterator[ResultsDirectory]:
    """With `resume`, a run that is there keeps its events and logs."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make the results directory {path}: {error.strerror}.",
            "Choose another with --results-dir.",
        ) from None
    with locked(path, f"another jaxci to finish with {path}"):
        directory = ResultsDirectory(path)
        directory.clear(resuming=resume and any((path / n).exists() for n in (EVENTS, RUNS, SLURM)))
        current_listener().started(path)
        yield directory
