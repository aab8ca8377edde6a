"""Matches a test's id against the patterns of a skip or flaky list."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from jaxci.results.golden import GoldenEntry

_KEY_LENGTH = 12


class Patterns:
    """Globs in which only `*` is special. One matches a test, or all of a class or file.

    Each pattern is indexed by a short substring that few others have, and is tried only on the ids
    that contain it. So the time for an id does not grow with the number of patterns.
    """

    def __init__(self, entries: Sequence[GoldenEntry] = ()) -> None:
        self._entries = entries
        self._compiled: dict[int, re.Pattern[str]] = {}
        parts = [dict.fromkeys(_parts_of(entry.id.rstrip("/"))) for entry in entries]
        uses = Counter(part for own in parts for part in own)
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        for number, own in enumerate(parts):
            self._by_key[min(own, key=lambda part: (not part, uses[part], -len(part)))].append(
                number
            )
        self._lengths = set(map(len, self._by_key))

    def reason(self, id: str) -> str | None:
        """Why the test is listed, or None if it is not. The first matching pattern decides."""
        subject = f"/{id}::"
        for number in sorted(n for key in self._keys_in(subject) for n in self._by_key[key]):
            entry = self._entries[number]
            if number not in self._compiled:
                self._compiled[number] = re.compile(_regex(entry.id))
            if self._compiled[number].match(subject):
                return entry.comment or _comment_above(entry)
        return None

    def _keys_in(self, subject: str) -> set[str]:
        if len(self._by_key) <= len(subject):
            return {key for key in self._by_key if key in subject}
        parts = (subject[at : at + n] for n in self._lengths for at in range(len(subject)))
        return self._by_key.keys() & parts


def _parts_of(pattern: str) -> Iterator[str]:
    """Texts that every matching id contains."""
    for literal in pattern.split("*"):
        starts = range(max(1, len(literal) - _KEY_LENGTH + 1))
        yield from (literal[at : at + _KEY_LENGTH] for at in starts)


def _comment_above(entry: GoldenEntry) -> str:
    return " ".join(line.lstrip("# ") for line in entry.above) or "no reason given"


def _regex(pattern: str) -> str:
    glob = re.sub(r"[\[?]", r"[\g<0>]", pattern.rstrip("/"))
    return fnmatch.translate(f"*[/:]{glob}[[:/]*")
