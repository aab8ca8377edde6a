"""Keeps what jaxci writes in a results directory out of `git status`."""

import os
import re
from pathlib import Path

from jaxci.host.files import write_atomically

_HEADER = b"# Written by jaxci. It names only jaxci's own files.\n"
_SPECIAL = re.compile(rb"[\\*?\[ ]")


def ignore(directory: Path, name: str) -> None:
    """Adds a file that is about to be written to the directory's .gitignore, which ignores itself.

    A `*` would hide the user's files too. A .gitignore of theirs is left alone, and so is the top
    of a repository, where they would take this one for their own and never commit it.
    """
    path = directory / ".gitignore"
    if os.path.lexists(path):
        text = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    else:
        text = b"" if os.path.lexists(directory / ".git") else _HEADER + _line(path.name)
    folder = name.partition("/")[0]
    if text.startswith(_HEADER) and not any(b"\n" + _line(n) in text for n in (folder, name)):
        # A folder that is there already may hold the user's files.
        write_atomically(path, text + _line(name if (directory / folder).exists() else folder))


def _line(name: str) -> bytes:
    return b"/" + _SPECIAL.sub(rb"\\\g<0>", os.fsencode(name)) + b"\n"
