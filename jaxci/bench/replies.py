"""Parses the JSON lines that the driver inside a Python benchmark sends."""

import json

import msgspec

from jaxci.bench.compiled import Amount, Compiled


class Reply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An empty reply means that a benchmark is open and warmed up."""

    names: list[str] | None = None
    seconds: float | None = None
    closed: bool = False  # The benchmark has returned, with its counters or an error.
    counters: dict[str, float] | None = None
    compile_seconds: Amount = 0.0
    recompilations: Amount = 0.0
    compiled: Compiled | None = None
    error: str | None = None
    declined: bool = False
    modules: dict[str, str] | None = None
    libraries: list[str] = []
    software: dict[str, str] = {}

    def answers(self, request: str) -> bool:
        if request == "names":
            return self.names is not None
        if self.closed:
            return self.error is not None or self.counters is not None
        return self.seconds is not None if request == "slice" else request == "open"


def read_reply(line: bytes, request: str) -> Reply | None:
    """Parses a reply to `request`, or returns None: a benchmark can write to any descriptor."""
    try:
        # msgspec's own parser refuses NaN, which a time or a counter may be.
        reply = msgspec.convert(json.loads(line), Reply)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
    return reply if reply.answers(request) else None
