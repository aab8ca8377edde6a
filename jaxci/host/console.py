"""Progress and diagnostics, which go to stderr."""

import sys
from contextlib import suppress

from jaxci.text import printable


def say(message: str) -> None:
    # A closed pipe must not cost a run its results.
    with suppress(OSError):
        print(f"jaxci: {printable(message)}", file=sys.stderr, flush=True)
