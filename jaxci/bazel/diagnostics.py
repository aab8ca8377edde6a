"""Finds the errors in the output of a compiler, a linker or another tool of a failed build."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxci.text import printable, shorten

EXCERPT_LINES = 20
_LINES_AROUND = 4
_LINE_LENGTH = 500

_LINKER = r"(?:[\w.+-]*-)?(?:ld(?:\.\w+)?|lld|mold)"
_LINKERS_DIRECTORY = re.compile(rf"^[^:]*/(?={_LINKER}: )")
# GNU ld does not call its errors errors. The match leaves out the object file and the offset.
_ABOUT_A_SYMBOL = re.compile(
    r"(?<=: )(?:undefined (?:reference to|symbol)|multiple definition of|duplicate symbol"
    r"|relocation truncated)[^;]*"
)
_OF_THE_LINKER = re.compile(rf"{_LINKER}: (?:(?:fatal )?error: )?(.*)")
# gcc and clang; nvcc's `error #177-D:`; `ptxas fatal   :` and the like.
_ERROR = re.compile(
    r"(?:^|[:;] )(?:(?:fatal|catastrophic|internal compiler) )?[Ee]rror(?: #[\w-]+| *): "
    r"|^(?:nvcc|nvlink|ptxas|fatbinary) (?:error|fatal) *: "
)
_WARNING = re.compile(r"(?:^|[:;] |^\w+ )[Ww]arning(?: #[\w-]+| *): ")
# What comes before an error, to say where it is.
_LEAD_IN = re.compile(
    r"In file included from | +from \S+[:,]$|\S+: +required (?:from|by) "
    r"|\S.*: (?:[Ii]n [\w ]+ [`'\u2018].*|At global scope):$"
    rf"|{_LINKER}: (?:warning: |skipping incompatible )"
)
_NOTE = re.compile(r"\s|>>> |.*: (?:note: |previous definition here|more undefined references)")
# These only say that there was an error.
_CONCLUSION = re.compile(
    r"ld returned \d+ exit|linker command failed|final link failed|aborted due to errors"
)


class Diagnosis(NamedTuple):
    cause: str  # One line, which names the symbol, the library or the place in the source.
    excerpt: str


@dataclass
class _Error:
    cause: str
    lines: list[str]
    notes: list[str] = field(default_factory=list)


def diagnose(output: str) -> Diagnosis:
    """Finds the first errors, less warnings and repeats. With none, takes the output's end."""
    lines = _lines(output)
    errors: dict[str, _Error] = {}
    for error in _errors(lines):
        errors.setdefault(error.cause, error)
    if not errors:
        ending = lines[-EXCERPT_LINES:]
        telling = [line for line in ending if not _CONCLUSION.search(line)] or ending
        named = [line for line in telling if "error" in line.lower()] or telling
        return Diagnosis("".join(named[-1:]).strip(), "\n".join(ending))
    shown: list[str] = []
    for number, error in enumerate(errors.values()):
        own = [*error.lines, *error.notes[:_LINES_AROUND]]
        if len(shown) + len(own) >= EXCERPT_LINES:
            shown.append(f"[and {len(errors) - number} more]")
            break
        shown += own
    return Diagnosis(next(iter(errors)), "\n".join(shown))


def first_error(output: str) -> str:
    """The cause of the first error of a compiler or a linker, or an empty string."""
    return next((error.cause for error in _errors(_lines(output))), "")


def _lines(output: str) -> list[str]:
    lines = (line.rstrip() for line in printable(output).splitlines())
    return [shorten(_LINKERS_DIRECTORY.sub("", line), _LINE_LENGTH) for line in lines if line]


def _errors(lines: list[str]) -> Iterator[_Error]:
    """Each error is yielded at its own line. Its notes are added as they are read."""
    lead_in: list[str] = []
    current = None
    for line in lines:
        if _LEAD_IN.match(line):
            lead_in.append(line)
            continue
        if _NOTE.match(line):
            if current:
                current.notes.append(line)
        elif cause := _cause(line):
            yield (current := _Error(cause, [*lead_in[-_LINES_AROUND:], line]))
        else:
            current = None
        lead_in = []


def _cause(line: str) -> str:
    error, warning = _ERROR.search(line), _WARNING.search(line)
    if _CONCLUSION.search(line) or (warning and not (error and error.start() < warning.start())):
        return ""
    if found := _ABOUT_A_SYMBOL.search(line):
        return found[0]
    if found := _OF_THE_LINKER.match(line):
        return found[1]
    return line if error else ""
