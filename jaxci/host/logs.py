"""Log files with a size limit."""

import io
from collections import deque
from pathlib import Path
from typing import Any, TextIO

MAX_LOG_BYTES = 64 << 20
_TAIL_BYTES = 4 << 20


class BoundedLog(io.RawIOBase):
    """Appends up to the size limit. Past that it keeps only the tail, and writes it on close."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")
        self._room = MAX_LOG_BYTES - _TAIL_BYTES - self._file.tell()
        self._tail: deque[bytes] = deque()
        self._tail_size = self._left_out = 0

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self.is_full:
            self._room -= self._file.write(data)
            self._file.flush()
        elif data:
            self._tail.append(bytes(data))
            self._tail_size += len(data)
            while self._tail_size - len(self._tail[0]) > _TAIL_BYTES:
                dropped = len(self._tail.popleft())
                self._tail_size, self._left_out = (
                    self._tail_size - dropped,
                    self._left_out + dropped,
                )
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._file:
                self._file.writelines([gap(self._left_out), *self._tail])


def gap(size: int) -> bytes:
    return b"\n[jaxci left out %d bytes here]\n" % size if size else b""


def open_text_log(path: Path) -> TextIO:
    return io.TextIOWrapper(io.BufferedWriter(BoundedLog(path)), "utf-8", errors="replace")
