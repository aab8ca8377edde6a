"""JSON lines over the socket to the harness."""

import os
from json import dumps, loads
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        # Bound now, because tests replace functions of `os`.
        self._getpid, self._exit = os.getpid, os._exit
        self._pid = os.getpid()
        self._reader = os.fdopen(fd, "rb")
        self._writer = os.fdopen(os.dup(fd), "wb")

    def send(self, type: str, **fields: object) -> None:
        if self._getpid() != self._pid:  # A test's forked child has come back into pytest.
            self._exit(1)
        line = dumps({"type": type, **fields}, ensure_ascii=False)
        self._writer.write(line.encode(errors="replace") + b"\n")
        self._writer.flush()

    def notify(self, type: str, **fields: object) -> None:
        """Like `send`, for use during a test: in a forked child it does nothing."""
        if self._getpid() == self._pid:
            self.send(type, **fields)

    def receive(self) -> Message | None:
        """Returns None if the harness has no further task or has closed the socket."""
        message: Message | None = loads(self._reader.readline() or "null")
        return message
