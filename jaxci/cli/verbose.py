"""`jaxci --verbose`: logs each command that jaxci runs."""

import logging
import os
import sys
from typing import Any

from jaxci.bazel.flags import shown
from jaxci.host.listener import current_listener

_log = logging.getLogger("jaxci.commands")
# Python's audit events for starting a program. The second value of each is the command line.
_EVENTS = ("subprocess.Popen", "os.exec", "os.posix_spawn")


class _ToListener(logging.Handler):
    """Writing to stderr directly would tear the status line."""

    def emit(self, record: logging.LogRecord) -> None:
        current_listener().notice(record.getMessage())


def log_commands() -> None:
    """An audit hook sees every program that is started, whichever code or library starts it."""
    logging.getLogger("jaxci").setLevel(logging.DEBUG)
    _log.addHandler(_ToListener())
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, values: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        words = [values[1]] if isinstance(values[1], (str, bytes)) else values[1]
        _log.debug("$ %s", " ".join(shown(list(map(os.fsdecode, words)))))
