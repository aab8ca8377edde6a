"""Reads the payload of the event that triggered a GitHub Actions workflow."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxci.errors import UsageError
from jaxci.text import read_text

_MAX_BYTES = 32 << 20


def read_event(environment: Mapping[str, str]) -> dict[str, Any]:
    """Returns the payload, or an empty dict outside a workflow."""
    if not (name := environment.get("GITHUB_EVENT_PATH")):
        return {}
    try:
        return dict(json.loads(read_text(Path(name), _MAX_BYTES)))
    except (ValueError, TypeError, RecursionError):
        raise UsageError(
            f"{name} is not an event.", "Correct or unset GITHUB_EVENT_PATH."
        ) from None
