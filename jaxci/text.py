"""Reads text files in any common encoding, and formats untrusted text for display."""

import codecs
import re
import signal
from pathlib import Path

from jaxci.errors import UsageError

MAX_CONFIG_BYTES = 4 << 20
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_ENCODED_TWICE = re.compile("[\xc2-\xf4][\x80-\xbf]+")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def read_text(path: Path, limit: int = MAX_CONFIG_BYTES, errors: str = "strict") -> str:
    """The text of a UTF-8 or UTF-16 file, without its BOM and with plain newlines."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is over {limit >> 20} MiB.", "Check that it is the right file.")
    try:
        text = data.decode(encoding_of(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not UTF-8.", "Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}, line {line}, holds a NUL.", "Remove it, and save it as UTF-8.")
    return text


def encoding_of(data: bytes) -> str:
    """Returns the codec that the byte order mark names, or UTF-8 if there is none."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def undo_latin_1(text: str) -> str:
    """Bazel 7 reads UTF-8 as Latin-1 and encodes that again, which turns é into Ã©."""

    def undo(found: re.Match[str]) -> str:
        try:
            return found[0].encode("latin-1").decode()
        except UnicodeDecodeError:
            return found[0]

    return text if text.isascii() else _ENCODED_TWICE.sub(undo, text)


def content_lines(text: str) -> list[tuple[int, str]]:
    """Returns the stripped lines with their numbers, without blank lines and `#` comments."""
    lines = enumerate((line.strip() for line in text.split("\n")), start=1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text)


def printable(text: str) -> str:
    """Removes colour codes, and replaces control characters and others that XML forbids."""
    return _UNPRINTABLE.sub("\ufffd", without_colours(text).replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """Cuts out the middle of a long text, since the cause of an error may be at either end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"


def signal_name(number: int) -> str:
    return {known.value: known.name for known in signal.Signals}.get(number, f"signal {number}")


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count} {noun if count == 1 else several or f'{noun}s'}"


def commit_words(commit: str | None, dirty: bool, digits: int = 12) -> str:
    return f"{commit[:digits]}{' with changes' if dirty else ''}" if commit else ""


def code_span(text: str) -> str:
    """Quotes text as Markdown code, so that nothing in it becomes a link, a mention or HTML."""
    text = shorten(" ".join(printable(text).split()), 600)
    ticks = longer_run_of_backticks(text)
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def longer_run_of_backticks(text: str) -> str:
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
