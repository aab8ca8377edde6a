"""Atomic writes and other file helpers."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from jaxci.host.interrupts import deferred_interrupts


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Yields a temporary file that replaces `path` unless the block raises."""
    if path.exists() and not path.is_file():  # Such as /dev/null or a pipe, which must stay.
        with path.open("wb") as special:
            yield special
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def replace_together(contents: Mapping[Path, bytes | None]) -> None:
    """Writes all the files or none, and then deletes those whose content is None."""
    with deferred_interrupts(), ExitStack() as renames:
        for path, content in contents.items():
            if content is not None:
                file = renames.enter_context(atomic_writer(path))
                file.write(content)
                file.flush()  # A full disk must show before the first rename.
        renames.close()
        for path in [path for path, content in contents.items() if content is None]:
            path.unlink(missing_ok=True)


def read_ends(path: Path, size: int) -> tuple[str, str]:
    """The first and last `size` bytes as text. Both are empty if the file cannot be read."""
    try:
        with path.open("rb") as file:
            head = file.read(size)
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return head.decode(errors="replace"), file.read(size).decode(errors="replace")
    except OSError:
        return "", ""


def link_tree(source: Path, destination: Path) -> None:
    """Copies a tree, with hard links where the file system allows them."""

    def link(origin: str, target: str) -> None:
        try:
            os.link(origin, target)
        except OSError:
            shutil.copy2(origin, target)

    shutil.copytree(source, destination, symlinks=True, copy_function=link, dirs_exist_ok=True)
