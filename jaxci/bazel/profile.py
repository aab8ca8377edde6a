"""The slowest actions of a build, from Bazel's profile."""

import gzip
import heapq
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct


class Action(Struct, frozen=True, order=True):
    seconds: float
    name: str


def slowest_actions(profile: Path, count: int) -> list[Action]:
    return heapq.nlargest(count, _actions(profile))


def _actions(profile: Path) -> Iterator[Action]:
    """Streams the profile, which can be gigabytes. Bazel writes one event on each line."""
    with suppress(OSError, EOFError), gzip.open(profile) as lines:
        for line in lines:
            if b'"action processing"' in line:
                with suppress(ValueError, KeyError):
                    event = json.loads(line.strip().strip(b","))
                    yield Action(event["dur"] / 1e6, event["name"])
