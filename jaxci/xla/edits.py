"""Edits XLA pins and patch lists in place, preserving every other byte of their files."""

import ast
import base64
import re
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.text import encoding_of
from jaxci.xla.layout import container_of, slots
from jaxci.xla_source.pins import Pin
from jaxci.xla_source.starlark import Place

_REST_OF_LINE = re.compile(rb"[ \t]*,?[ \t]*(#.*)?\r?\n")


class Edits:
    def __init__(self) -> None:
        self._spans: dict[Path, dict[tuple[int, int], bytes]] = {}
        self._originals: dict[Path, bytes] = {}
        self._whole: dict[Path, bytes | None] = {}

    def contents(self) -> dict[Path, bytes | None]:
        """Each changed file's new content, or None to delete it."""
        contents = dict(self._whole)
        for path, spans in self._spans.items():
            data = self._originals[path]
            for (start, end), text in sorted(spans.items(), reverse=True):
                data = data[:start] + text + data[end:]
            if data != self._originals[path]:
                contents[path] = data
        return contents

    def write(self, path: Path, content: bytes | None) -> None:
        self._whole[path] = content

    def set_commit(self, pin: Pin, commit: str, sha256: str) -> None:
        for text in pin.naming:
            holding = [
                place for place in text.literals if pin.commit in _source_bytes(place).decode()
            ]
            if pin.commit in text.value and not holding:
                raise _in_pieces(text.literals[0], "commit")
            # GitHub's API names an archive's directory after the first seven digits.
            short = [p for p in text.literals if f"-{pin.commit[:7]}".encode() in _source_bytes(p)]
            digits = None if holding else 7
            for place in holding or short:
                self._swap(place, pin.commit[:digits], commit[:digits])
        if old := pin.checksum:
            integrity = f"sha256-{base64.b64encode(bytes.fromhex(sha256)).decode()}"
            if len(old.literals) > 1:
                raise _in_pieces(old.literals[0], "checksum")
            self._swap(old.literals[0], old.value, integrity if "-" in old.value else sha256)
        for keyword in getattr(pin.call.node, "keywords", ()):
            if keyword.arg == "shallow_since":  # It is the date of the old commit.
                self.remove(Place(pin.call.file, keyword))

    def remove(self, place: Place) -> None:
        """Removes a list item or argument, its comma, and its line if nothing else is on it."""
        container, item = container_of(place)
        found, data = slots(container), place.file.data
        start, end, comma = found[item.node]
        line_start = data.rfind(b"\n", 0, start) + 1
        whole = _REST_OF_LINE.match(data, end)
        if whole and not data[line_start:start].strip():
            start, end = line_start, whole.end()
        self._replace(place, start, end, b"")
        if comma is not None and comma >= end:
            self._replace(place, comma, comma + (2 if data.startswith(b", ", comma) else 1), b"")
        # Without a comma, the one item left in a tuple would be a string.
        *_, last = found.values()
        if isinstance(container.node, ast.Tuple) and last.comma is None:
            spans, at = self._spans[place.file.path], (last.end, last.end)
            spans[at] = b"" if comma is None else spans.get(at, b",")

    def list_patches(self, pin: Pin, labels: list[str]) -> None:
        quoted = [f'"{label}"' for label in labels]
        if pin.patch_list:
            self._append(pin.patch_list, quoted)
        elif pin.form == "tf_http_archive":
            self._append(pin.call, [f"patch_file = [{', '.join(quoted)}]"])
        else:
            strip = "patch_strip = 1" if pin.form.endswith("_override") else 'patch_args = ["-p1"]'
            self._append(
                pin.call, [*([] if pin.strip else [strip]), f"patches = [{', '.join(quoted)}]"]
            )

    def change_series(self, path: Path, dropped: list[str], added: list[str]) -> None:
        data = path.read_bytes()
        encoding = encoding_of(data)
        text = data.decode(encoding)
        newline = "\r\n" if "\r\n" in text else "\n"
        kept = "".join(line for line in text.splitlines(True) if line.strip() not in dropped)
        kept += newline if added and kept and not kept.endswith("\n") else ""
        if (changed := kept + "".join(name + newline for name in added)) != text:
            self.write(path, changed.encode(encoding))

    def _append(self, container: Place, items: list[str]) -> None:
        """Appends to a list or call, one item a line if the closing bracket is on its own line."""
        data, close = container.file.data, container.span()[1] - 1
        last = next(reversed(slots(container).values()), None)
        line_start = data.rfind(b"\n", 0, close) + 1
        indent, newline = data[line_start:close], "\r\n" if b"\r\n" in data else "\n"
        comma = "," if last and last.comma is None else ""
        if indent.strip():
            ending = "," if isinstance(container.node, ast.Tuple) else ""
            text = (" " if last else "") + ", ".join(items) + ending
            self._replace(container, close, close, (comma + text).encode())
        else:
            lines = "".join(f"{indent.decode()}    {item},{newline}" for item in items)
            self._replace(container, line_start, line_start, lines.encode())
            if last and comma:
                self._replace(container, last.end, last.end, b",")

    def _swap(self, place: Place, old: str, new: str) -> None:
        self._replace(
            place, *place.span(), _source_bytes(place).replace(old.encode(), new.encode())
        )

    def _replace(self, place: Place, start: int, end: int, text: bytes) -> None:
        if place.file.repository:
            raise UsageError(
                f"{place} would have to change, and it is in another repository.",
                "Change it there, or write the whole pin in this repository.",
            )
        self._originals[place.file.path] = place.file.data
        self._spans.setdefault(place.file.path, {})[start, end] = text


def _source_bytes(place: Place) -> bytes:
    start, end = place.span()
    return place.file.data[start:end]


def _in_pieces(place: Place, what: str) -> UsageError:
    return UsageError(
        f"{place}: the {what} is built from several strings, so jaxci cannot change it.",
        "Write it as one string.",
    )
