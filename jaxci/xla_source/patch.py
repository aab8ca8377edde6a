"""Unified diffs, read and applied by the rules of Bazel's own patcher.

`git apply` and `patch` accept what it refuses, such as fuzz, binary changes and a missing last
newline inside a hunk, so neither can say whether a build will work. A pin that has Bazel run
`patch` gets gnu_patch.py instead.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.text import encoding_of

MAX_PATCH_BYTES = 64 << 20
_HUNK = re.compile(rb"@@\s+-(\d{1,9})(?:,(\d{1,9}))?\s+\+(\d{1,9})(?:,(\d{1,9}))?\s+@@")
_GIT_LINES = (b"old mode ", b"deleted file mode ", b"copy ", b"index ", b"similarity ", b"dissim")

Files = Mapping[str, bytes]  # By path. A file that does not exist has no entry.


class Hunk(NamedTuple):
    line: int  # Where it expects to start, counted from 1.
    old: list[bytes]
    new: list[bytes]


class FileDiff:
    """The part of a patch that changes one file. A path is None for /dev/null."""

    def __init__(self, old: str | None = None, new: str | None = None) -> None:
        self.old, self.new = old, new
        self.hunks: list[Hunk] = []
        self.renames = False
        self.executable: bool | None = None
        self.headers = 0

    def reversed(self) -> "FileDiff":
        change = FileDiff(self.new, self.old)
        change.hunks = [Hunk(hunk.line, hunk.new, hunk.old) for hunk in self.hunks]
        change.renames = self.renames
        return change


class Conflict(Exception):
    pass


@dataclass(frozen=True)
class Patch:
    path: Path
    data: bytes
    changes: list[FileDiff]

    def paths(self) -> set[str]:
        return {path for change in self.changes for path in (change.old, change.new) if path}

    def reversed(self) -> "Patch":
        return replace(self, changes=[change.reversed() for change in reversed(self.changes)])

    def apply(self, files: Files) -> Files:
        """Returns the patched files, or raises Conflict."""
        result = dict(files)
        for change in self.changes:
            _apply_change(change, result)
        return result

    def apply_in(self, tree: Path) -> None:
        names = sorted(self.paths())
        after = self.apply(read_files(tree, names))
        for name in names:
            if name not in after:
                (tree / name).unlink(missing_ok=True)
        write_files(tree, after)
        for change in self.changes:
            if change.new and change.executable is not None:
                (tree / change.new).chmod(0o755 if change.executable else 0o644)


def read_files(tree: Path, names: Sequence[str]) -> Files:
    for name in names:
        if not (tree / name).resolve().is_relative_to(tree.resolve()):
            raise UsageError(
                f"A patch changes {name}, which links to outside {tree}.", "Correct the patch."
            )
    return {name: (tree / name).read_bytes() for name in names if os.path.isfile(tree / name)}


def write_files(tree: Path, files: Files) -> None:
    for name, content in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(content)


def is_in_tree(name: str) -> bool:
    return not (name.startswith("/") or {"..", ".git"} & set(name.split("/")) or "\0" in name)


def read_patch(path: Path, strip: int) -> Patch:
    return parse_patch(path, read_patch_bytes(path), strip)


def read_patch_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_PATCH_BYTES + 1)
    except OSError as error:
        advice = "Restore it, or take it off the list of patches."
        raise UsageError(f"Cannot read the patch {path}: {error.strerror}.", advice) from None
    return _within_limit(path, data)


def _within_limit(path: Path, data: bytes) -> bytes:
    if len(data) > MAX_PATCH_BYTES:
        raise UsageError(f"{path} is over {MAX_PATCH_BYTES >> 20} MiB.", "Split it.")
    return data


def parse_patch(path: Path, data: bytes, strip: int) -> Patch:
    _within_limit(path, data)
    # UTF-8's mark is harmless unless it hides a file header.
    if encoding_of(data) == "utf-16" or data.startswith("--- ".encode("utf-8-sig")):
        raise UsageError(f"{path} starts with a byte order mark.", "Save it as plain UTF-8.")
    if crlf := re.search(rb"^(\+\+\+ |@@ ).*\r$", data, re.MULTILINE):
        line = data.count(b"\n", 0, crlf.start()) + 1
        advice = "Save it with LF, and put `*.patch -text` in .gitattributes."
        raise UsageError(f"{path}, line {line}, ends in CRLF.", advice)
    changes = list(_Parser(path, data, strip).changes())
    if not changes:
        raise UsageError(
            f"{path} changes no file, so it is not a patch.", "Make it with `git diff`."
        )
    return Patch(path, data, changes)


class _Parser:
    def __init__(self, path: Path, data: bytes, strip: int) -> None:
        self._path, self._strip = path, strip
        self._lines = iter(enumerate([*_lines(data), b"end"], start=1))
        self._number = 0

    def changes(self) -> Iterator[FileDiff]:
        change = FileDiff()
        for number, line in self._lines:
            self._number = number
            if not self._take(line, change):
                if change.headers and not change.hunks:
                    raise self._malformed("a file header has no hunk")
                if change.hunks or change.renames or change.executable is not None:
                    yield change
                words = line.split(b" ")
                is_git = line.startswith(b"diff --git ") and len(words) == 4
                change = FileDiff(*(self._name(word, self._strip) for word in words[2:] if is_git))

    def _take(self, line: bytes, change: FileDiff) -> bool:
        """Adds the line to `change`. Returns False if it does not belong there."""
        if line.startswith((b"--- ", b"+++ ")):
            if change.hunks:
                raise self._malformed("Bazel needs a `diff` line or a blank one between two files")
            name = self._name(line[4:].partition(b"\t")[0], self._strip)
            change.old, change.new = (name, change.new) if line[:1] == b"-" else (change.old, name)
            change.headers += 1
        elif line.startswith(b"@@"):
            if change.headers != 2 or not (header := _HUNK.match(line)):
                raise self._malformed("a hunk lacks its line numbers, or its --- and +++ lines")
            change.hunks.append(self._hunk(header))
        elif line.startswith((b"GIT binary patch", b"Binary files ")):
            raise self._malformed("Bazel cannot change a binary file")
        elif change.old and line.startswith((b"rename from ", b"rename to ")):
            change.renames = True
        elif change.new and line.startswith((b"new mode ", b"new file mode ")):
            change.executable = line.rstrip().endswith(b"755")
        else:
            return line.startswith(_GIT_LINES) and not change.hunks
        return True

    def _hunk(self, header: re.Match[bytes]) -> Hunk:
        hunk, sizes = Hunk(int(header[1]), [], []), (int(header[2] or 1), int(header[4] or 1))
        while (len(hunk.old), len(hunk.new)) != sizes:
            self._number, line = next(self._lines)
            if line.startswith(b"\\"):
                raise self._malformed("Bazel cannot change a last line that has no newline")
            if line[:1] in (b" ", b"", b"-"):
                hunk.old.append(line[1:])
            if line[:1] in (b" ", b"", b"+"):
                hunk.new.append(line[1:])
            if line[:1] not in b" -+" or len(hunk.old) > sizes[0] or len(hunk.new) > sizes[1]:
                raise self._malformed("a hunk is not as long as its header says")
        return hunk

    def _name(self, word: bytes, strip: int) -> str | None:
        written = word.strip().decode(errors="surrogateescape")
        if written == "/dev/null":
            return None
        name = "/".join(written.split("/")[strip:])
        if not name:
            raise self._malformed(f"nothing is left of `{written}` after stripping {strip}")
        if not is_in_tree(name):
            raise self._malformed(f"`{written}` is outside the source tree")
        return str(PurePosixPath(name))

    def _malformed(self, reason: str) -> UsageError:
        advice = "Make the patch again with `git diff`, at the root of XLA."
        return UsageError(f"{self._path}, line {self._number}: {reason}.", advice)


def _lines(data: bytes) -> list[bytes]:
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")]
    return lines if lines[-1] else lines[:-1]


def _apply_change(change: FileDiff, files: dict[str, bytes]) -> None:
    present = next((path for path in (change.old, change.new) if path in files), None)
    adds = change.old is None or (len(change.hunks) == 1 and not change.hunks[0].old)
    if (present is None and not adds) or (change.renames and change.old not in files):
        raise Conflict(f"{change.old or change.new} does not exist")
    # Bazel would put the new lines above the old ones, which nobody means.
    if (change.old is None or change.renames) and change.new in files:
        raise Conflict(f"{change.new} exists already")
    lines = _lines(files.pop(present) if present else b"")
    for number, hunk in reversed(list(enumerate(change.hunks, start=1))):
        if (start := _find(hunk, lines)) is None:
            raise Conflict(f"{present}, hunk {number} (line {hunk.line})")
        lines[start : start + len(hunk.old)] = hunk.new
    target = change.new if change.renames else present or change.new
    if target and (change.new or lines):
        files[target] = b"".join(line + b"\n" for line in lines)


def _find(hunk: Hunk, lines: list[bytes]) -> int | None:
    """Returns the index of the match nearest to the hunk's line number, the earlier on a tie."""
    size, expected = len(hunk.old), max(hunk.line - 1, 0)
    # Bazel gives up if, coming from beyond the end, it finds all but the hunk's last line there.
    overhang = len(lines) - size + 1
    if size and 0 <= overhang <= expected and lines[overhang:] == hunk.old[:-1]:
        return None
    matches = [start for start in range(overhang) if not size or lines[start] == hunk.old[0]]
    matches.sort(key=lambda start: (abs(start - expected), start))
    return next((s for s in matches if lines[s : s + size] == hunk.old), None)
