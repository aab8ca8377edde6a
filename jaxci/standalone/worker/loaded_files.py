"""The native libraries and the project's modules that this process has loaded.

This module imports none of its neighbours, since Bazel tests load it too.
"""

import ctypes
import os
import sys

_WORD = ctypes.sizeof(ctypes.c_void_p)
# The offsets of l_name and l_next in the dynamic linker's `struct link_map`.
_NAME, _NEXT = _WORD, 3 * _WORD


def mapped_libraries() -> set[str]:
    """By their real paths. This takes milliseconds once JAX has compiled much."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps if "/" in line]
    return {row[5] for row in rows if len(row) == 6 and "x" in row[1] and os.path.isfile(row[5])}


class LoadedFiles:
    """Each method returns what it has not returned before, and is quick if that is nothing."""

    def __init__(self) -> None:
        self._first_link = ctypes.CDLL(None)._handle
        self._links: set[int] = set()
        self._paths: set[str] = set()
        self._modules: set[str] = set()
        self._module_count = 0

    def new_libraries(self) -> list[str]:
        """By the paths that they were opened with, so that a changed symlink shows."""
        names, link = [], self._first_link
        while link:
            if link not in self._links:
                self._links.add(link)
                names.append(os.fsdecode(ctypes.c_char_p.from_address(link + _NAME).value or b""))
            link = ctypes.c_void_p.from_address(link + _NEXT).value or 0
        paths = {os.path.join(os.getcwd(), n) if n[0] != "/" else n for n in names if "/" in n}
        if not all(map(os.path.isfile, paths)):  # It was opened from another directory.
            paths |= mapped_libraries()
        return self._unreported(paths)

    def new_modules(self) -> list[str]:
        """Leaves out installed modules, since their packages' versions identify them."""
        if len(sys.modules) == self._module_count:
            return []
        modules = dict(sys.modules)
        names, self._module_count = modules.keys() - self._modules, len(modules)
        self._modules |= names
        installed = (os.path.dirname(os.__file__), os.path.dirname(__file__))
        files = filter(None, (file_of(modules[name]) for name in names))
        return self._unreported(
            {f for f in files if not f.startswith(installed) and "-packages/" not in f}
        )

    def _unreported(self, paths: set[str]) -> list[str]:
        new = paths - self._paths
        self._paths |= new
        return sorted(filter(os.path.isfile, new))


def file_of(module: object) -> str:
    """The module's `__file__`, read in a way that does not load a lazy module."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""
