"""Encodes and reads jaxci's versioned JSON files."""

from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from jaxci.errors import UsageError
from jaxci.text import read_text

_MAX_BYTES = 256 << 20


class _Versioned(Protocol):
    @property
    def format(self) -> int: ...


_Stored = TypeVar("_Stored", bound=_Versioned)


def readable_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str)) + b"\n"


def read_stored(path: Path, kind: type[_Stored], advice: str, format: int = 1) -> _Stored:
    try:
        stored = msgspec.json.decode(read_text(path, _MAX_BYTES), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or not jaxci's: {error}.", advice) from None
    if stored.format != format:
        raise UsageError(f"{path} has format {stored.format}.", "Use a newer jaxci.")
    return stored
