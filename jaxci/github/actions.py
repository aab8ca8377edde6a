"""Sends workflow commands to the Actions runner, and escapes any in other output."""

import io
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxci.text import printable, shorten

MAX_ANNOTATIONS = 10  # GitHub shows no more for a step.
_MAX_SUMMARY_BYTES = 1 << 20
# The runner obeys `::` after any white space at the start of a line, and `##[` anywhere.
_COMMAND = re.compile(r"(?:\A|(?<=[\r\n]))([^\S\r\n]*:):|(#)#(?=\[)")


def is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(text: str) -> str:
    """Breaks each workflow command with a JSON escape, so that printed JSON means the same."""
    return _COMMAND.sub(lambda m: rf"{m[1]}\u003a" if m[1] else r"#\u0023", text)


class _Defusing(io.RawIOBase):
    def __init__(self, fd: int) -> None:
        self._fd, self._rest = fd, b""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def write(self, data: Any) -> int:
        """Whole lines only, since a command could be written in two pieces."""
        lines, newline, self._rest = (self._rest + bytes(data)).rpartition(b"\n")
        text = defused((lines + newline).decode(errors="surrogateescape"))
        with open(self._fd, "wb", closefd=False) as file:
            file.write(text.encode(errors="surrogateescape"))
        return len(data)


def guard_output() -> None:
    """Escapes workflow commands in all that this process prints from now on.

    GitHub's `stop-commands` would not do, as the runner reads the two streams in no set order.
    """
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(_Defusing(fd)), "utf-8", "replace", line_buffering=True)
        for fd in (1, 2)
    )


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda m: f"%{ord(m[0]):02X}", defused(printable(text)))


def _command(line: str) -> None:
    if is_active():
        with suppress(OSError):
            sys.stderr.flush()
            os.write(2, f"{line}\n".encode())


def fold(title: str) -> None:
    _command(f"::group::{_escaped(title)}")


def unfold() -> None:
    _command("::endgroup::")


def annotate(title: str, message: str) -> None:
    _command(
        f"::error title={_escaped(shorten(title, 200), ':,')}::{_escaped(shorten(message, 2000))}"
    )


def set_outputs(outputs: Mapping[str, object]) -> None:
    if is_active() and (path := os.environ.get("GITHUB_OUTPUT")):
        end = os.urandom(16).hex()
        with open(path, "a", errors="replace") as file:
            file.writelines(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())


def add_summary(markdown: str) -> None:
    """GitHub drops a summary whole if it is too large, so then only the first line is added."""
    if is_active() and (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        data = markdown.encode(errors="replace")
        with Path(name).open("ab") as file:
            fits = file.tell() + len(data) < _MAX_SUMMARY_BYTES - 4096
            file.write((data if fits else data.partition(b"\n")[0][:1000]) + b"\n")
