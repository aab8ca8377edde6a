"""Follows a wheel's binaries as the dynamic loader would, to see what it cannot find. No I/O."""

import posixpath
import re
from collections import deque
from collections.abc import Iterator, Mapping

from jaxci.wheels.binary import Linkage

_EXTENSION = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_ORIGIN = re.compile(r"^\$(ORIGIN\b|\{ORIGIN\})")


def entry_points(binaries: Mapping[str, Linkage]) -> list[str]:
    """The binaries that can be loaded first: extension modules, and those that no other needs."""
    needed = {library for each in binaries.values() for library in each.needed}
    return [
        path
        for path, linkage in binaries.items()
        if _EXTENSION.search(path) or not needed & {posixpath.basename(path), linkage.soname}
    ]


def not_found(entry: str, binaries: Mapping[str, Linkage], is_musl: bool) -> Iterator[str]:
    """The libraries that a fresh process would look for outside the wheel when it loads `entry`.

    The keys of `binaries` are paths in site-packages.
    """
    loaded = {binaries[entry].soname}
    pending: deque[tuple[str, list[str]]] = deque([(entry, [])])
    while pending:  # Breadth first, as the loader goes. What it has loaded, it does not look for.
        path, inherited = pending.popleft()
        linkage = binaries[path]
        own = _directories(path, linkage.runpath or linkage.rpath)
        # glibc hands an RPATH on to the libraries that it loads. A RUNPATH is not handed on, and
        # turns the inherited ones off for its own file. musl hands on both.
        is_private = bool(linkage.runpath) and not is_musl
        searched = own if is_private else [*own, *inherited]
        for library in [name for name in linkage.needed if name not in loaded]:
            places = (posixpath.normpath(f"{directory}/{library}") for directory in searched)
            loaded.add(library)
            if found := next((place for place in places if place in binaries), None):
                loaded.add(binaries[found].soname)
                pending.append((found, inherited if is_private else searched))
            else:
                yield library


def _directories(path: str, run_paths: tuple[str, ...]) -> list[str]:
    origin = posixpath.dirname(path) or "."
    return [_ORIGIN.sub(lambda _: origin, each) for each in run_paths if _ORIGIN.match(each)]
