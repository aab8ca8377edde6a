"""Reads which operations the tests used, from the logs that their workers wrote."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.model import Outcome
from jaxci.results.run import Run


class _Line(msgspec.Struct):
    test: str
    passed: bool
    used: frozenset[str]
    failing: frozenset[str]


class Suspects(NamedTuple):
    """The operations that may be why a test failed."""

    keys: frozenset[str]
    are_of_one_program: bool  # The one that raised or crashed, or else all that the test compiled.


class Usage(NamedTuple):
    passes: Counter[str]  # For each operation, the passing tests that ran it.
    failures: dict[str, Suspects]  # By test.
    keys: set[str]


def read_usage(directory: Path, run: Run) -> Usage:
    """To save memory it reads a line at a time, and failures with equal suspects share a set."""
    outcomes = {result.id: result.outcome for result in run.results()}
    usage, shared = Usage(Counter(), {}, set()), dict[Suspects, Suspects]()
    for line in _lines(directory):
        outcome = outcomes.get(line.test, Outcome.NOT_RUN)
        if line.passed and outcome is Outcome.PASSED:
            usage.passes.update(line.used)
            usage.keys.update(line.used)
            del outcomes[line.test]  # It may have passed more than once.
        elif not line.passed and outcome.is_failure:
            suspects = Suspects(line.failing or line.used, bool(line.failing))
            usage.failures[line.test] = shared.setdefault(suspects, suspects)
            usage.keys.update(line.used)
    return usage


def _lines(directory: Path) -> Iterator[_Line]:
    """Workers in the order in which they started, so that a test's last attempt comes last."""
    decoder = msgspec.json.Decoder(_Line)
    for path in sorted([*directory.glob("*.jsonl"), *directory.glob("*.unfinished")]):
        with path.open("rb") as file:
            # An unfinished line is written over a longer one, whose end follows it.
            for line in file if path.suffix == ".jsonl" else [file.readline()]:
                with suppress(msgspec.DecodeError):  # Empty, or cut short by a kill.
                    yield decoder.decode(line)
