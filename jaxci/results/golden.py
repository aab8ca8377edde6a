"""Reads and writes lists of test ids, such as golden lists, and keeps their comments."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.host.files import write_atomically
from jaxci.results.identities import split_identity
from jaxci.text import read_text

FORMAT = 2  # Lines may have parameters. A list with none is still written as format 1.
MAX_LIST_BYTES = 256 << 20
_HEADER = "# jaxci:"
# In a line's comment: the test may pass without computing on the list's backend.
ANYWHERE = "jaxci:anywhere"


class GoldenEntry(NamedTuple):
    id: str  # In a golden list, an identity.
    comment: str = ""  # On the same line.
    above: tuple[str, ...] = ()  # The comment lines just before it, which move with it.


class TestList(NamedTuple):
    entries: list[GoldenEntry]
    facts: Mapping[str, str] = {}  # From the header, such as the JAX version that it was made with.
    preamble: tuple[str, ...] = ()
    postscript: tuple[str, ...] = ()

    def changed(
        self, add: Iterable[str] = (), remove: Collection[str] = (), facts: Mapping[str, str] = {}
    ) -> "TestList":
        present = {entry.id for entry in self.entries}
        kept = [entry for entry in self.entries if entry.id not in remove]
        orphans = [line for entry in self.entries if entry.id in remove for line in entry.above]
        entries = sorted([*kept, *map(GoldenEntry, set(add) - present)])
        postscript = (*self.postscript, *orphans)
        return TestList(entries, {**self.facts, **facts}, self.preamble, postscript)

    def renamed(self, new_ids: Mapping[str, str]) -> "TestList":
        entries = [entry._replace(id=new_ids.get(entry.id, entry.id)) for entry in self.entries]
        return self._replace(entries=entries)

    def marked_anywhere(self, ids: Collection[str]) -> "TestList":
        def mark(entry: GoldenEntry) -> GoldenEntry:
            if entry.id not in ids or ANYWHERE in entry.comment:
                return entry
            return entry._replace(comment=f"{ANYWHERE} {entry.comment}".strip())

        return self._replace(entries=list(map(mark, self.entries)))


def read_list(path: Path) -> TestList:
    entries: list[GoldenEntry] = []
    facts: dict[str, str] = {}
    preamble: list[str] = []
    comments: list[str] = []
    for number, line in enumerate(map(str.strip, read_text(path, MAX_LIST_BYTES).split("\n")), 1):
        if line.startswith(_HEADER) and "format=" in line:
            facts = dict(re.findall(r"(\w+)=(\S+)", line))
        elif line.startswith("#"):
            (comments if entries else preamble).append(line)
        elif line:
            entries.append(GoldenEntry(*_split(line, f"{path}, line {number},"), tuple(comments)))
            comments.clear()
    if facts.pop("format", "1") not in ("1", "2"):
        raise UsageError(f"{path} has a format newer than {FORMAT}.", "Read it with a newer jaxci.")
    return TestList(entries, facts, tuple(preamble), tuple(comments))


def _split(line: str, where: str) -> tuple[str, str]:
    """The id and the comment. A `#` inside a test's [parameters] starts none."""
    if line.startswith('"'):
        try:
            id, end = json.JSONDecoder().raw_decode(line)
        except ValueError:
            raise UsageError(f"{where} has an unclosed quote.", "Correct it.") from None
        if "\0" in id or not id:
            raise UsageError(f"{where} is empty or holds a NUL.", "Correct it.")
        return id, line[end:].strip().lstrip("#").strip()
    depth = 0
    for mark in re.finditer(r"\[|\]|\s#", line) if "#" in line else ():
        depth += {"[": 1, "]": -1}.get(mark[0], 0)
        id = line[: mark.start()].rstrip() if mark[0].endswith("#") else ""
        # Parameters hold no `#`, and those that were shortened may leave a bracket open.
        if id and (depth <= 0 or split_identity(id)[1]):
            return id, line[mark.end() :].strip()
    return line, ""


def line_of(entry: GoldenEntry) -> str:
    id = entry.id
    plain = id.isprintable() and id == id.strip() and id[0] not in '#"' and _split(id, "")[0] == id
    balanced = not entry.comment or id.count("[") <= id.count("]")
    text = id if plain and balanced else json.dumps(id)
    return f"{text}  # {entry.comment}" if entry.comment else text


def _lines(tests: TestList) -> Iterator[str]:
    has_parameters = any(split_identity(entry.id)[1] for entry in tests.entries)
    if tests.facts or has_parameters:
        facts = {"format": FORMAT if has_parameters else 1, **tests.facts}
        yield " ".join([_HEADER, *(f"{name}={value}" for name, value in facts.items())])
    yield from tests.preamble
    for entry in tests.entries:
        yield from entry.above
        yield line_of(entry)
    yield from tests.postscript


def write_list(path: Path, tests: TestList) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in _lines(tests)))
