"""Finds what a project's build took from the host by an absolute path, which no PATH prevents."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jaxci.host.process import Environment, capture
from jaxci.wheels.archive import files_of, open_wheel, sha256_of
from jaxci.wheels.binary import MAGIC, UNREADABLE, Binary
from jaxci.wheels.compilers import BuildTools, host_compilers

_BUNDLED = re.compile(r"[^/]+\.libs/([^.]+)-([0-9a-f]{8})(\..+)")  # As auditwheel names them.


def compiled_by_host(wheel: Path, tools: BuildTools, environment: Environment) -> list[str]:
    """Reports binaries with code from a compiler of the host's.

    A compiler signs each object file with the words that its --version prints.
    """
    with (tools.sysroot / "usr/lib64/crti.o").open("rb") as file:
        in_every_binary = Binary(file).comments()
    locked = _signature(tools.cc / f"bin/{tools.triple}-gcc", environment)
    signed = [
        (name, comment)
        for name, comments in _comments(wheel)
        for comment in sorted(comments - in_every_binary)
        if comment != locked
    ]
    # By directory and file, so that a link such as ccache's keeps the name that it acts on.
    programs = {path.parent.resolve() / path.name for path in host_compilers(environment)}
    hosts = {_signature(program, environment) for program in programs} if signed else set()
    return [
        f"{name} has code from the host's compiler, {comment}"
        for name, comment in signed
        if comment in hosts
    ]


def _signature(compiler: Path, environment: Environment) -> str:
    first = capture([compiler, "--version"], environment, 60).stdout.partition("\n")[0]
    return re.sub(r"^\S+ (?=\()", "GCC: ", first)


def _comments(wheel: Path) -> Iterator[tuple[str, set[str]]]:
    with open_wheel(wheel) as archive:
        for member in files_of(archive):
            with archive.open(member) as file, suppress(*UNREADABLE):  # The audit reports those.
                if file.read(len(MAGIC)) == MAGIC:
                    yield member.filename, Binary(file).comments()


def bundled_from_host(built: Path, repaired: Path, tools: BuildTools, build: Path) -> list[str]:
    """Reports bundled libraries that came from neither the locked tools nor `build`.

    auditwheel follows run paths wherever they lead, so it can pick up the host's.
    """
    with open_wheel(built) as before, open_wheel(repaired) as after:
        added = sorted(set(after.namelist()) - set(before.namelist()))
    faults = []
    for match in filter(None, map(_BUNDLED.fullmatch, added)):
        name = match[1] + match[3]
        candidates = (p for d in (*tools.library_directories(), build) for p in d.rglob(name))
        if not any(p.is_file() and sha256_of(p).startswith(match[2]) for p in candidates):
            faults.append(f"it bundles the host's {name}; name a locked one in `tools`")
    return faults
