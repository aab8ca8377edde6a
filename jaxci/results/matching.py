"""Matches the ids in a test list with the tests of a run."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxci.results.golden import GoldenEntry


class IdTranslator:
    """Translates between a run's ids and a list's, whose paths can start in another directory.

    With JAX's tests, `nn_test.py::C::t` in a list is the run's `tests/nn_test.py::C::t`.
    """

    def __init__(self, root: Path, files: Sequence[str], entries: Iterable[GoldenEntry]) -> None:
        self._root = root
        listed: defaultdict[str, list[str]] = defaultdict(list)
        for entry in entries:
            listed[entry.id.partition("::")[0]].append(entry.id)
        folders = {folder for file in files for folder in self._absolute(file).parents}
        # The root first, then the directories within it, and those above it last.
        bases = sorted(
            folders | {root},
            key=lambda f: (not f.is_relative_to(root), abs(len(f.parts) - len(root.parts)), f),
        )
        self._lines: defaultdict[str, list[str]] = defaultdict(list)
        self.gone: set[str] = set()  # The listed files that are nowhere to be found.
        self._files: dict[str, str] = {}  # By the list's spelling.
        lines_per_base: Counter[Path] = Counter()
        for name, lines in list(listed.items()):
            if base := next((base for base in bases if os.path.isfile(base / name)), None):
                file = self._files[name] = os.path.relpath(base / name, root)
                self._lines[file] += listed.pop(name)
                lines_per_base[base] += len(lines)
        self._base = lines_per_base.most_common(1)[0][0] if lines_per_base else root
        for name, lines in listed.items():
            # Place a missing file where its directory exists, or else beside the listed files.
            candidates = (b for b in (self._base, *bases) if os.path.isdir((b / name).parent))
            file = os.path.relpath(next(candidates, self._base) / name, root)
            self._files[name] = file
            self._lines[file] += lines
            self.gone.add(file)

    def _absolute(self, file: str) -> Path:
        return Path(os.path.normpath(self._root / file))

    def files(self) -> set[str]:
        """The listed files, relative to the run's root directory."""
        return set(self._lines)

    def file_of(self, line: str) -> str:
        return self._files[line.partition("::")[0]]

    def listed(self, file: str) -> dict[str, str]:
        """The list's lines for a file, each with the run's id for it."""
        inside = [name for name in self._lines if name.startswith(f"{file}/")]
        return {
            line: name + line.removeprefix(line.partition("::")[0])
            for name in (inside if os.path.isdir(self._root / file) else [file])
            for line in self._lines.get(name, ())
        }

    def new_line(self, id: str) -> str:
        """The list's line for a run's id. Its path starts where most of the list's paths do."""
        file, separator, rest = id.partition("::")
        return os.path.relpath(self._root / file, self._base) + separator + rest


def is_named(id: str, wanted: str) -> bool:
    """Whether `wanted` is the id, or whole parts of it, such as a file or a function's name."""
    return bool(re.search(rf"(^|::|/){re.escape(wanted)}($|::|\[| \()", id))
