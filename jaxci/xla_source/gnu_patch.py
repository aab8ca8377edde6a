"""Patches of a pin that has Bazel run GNU patch. jaxci runs it too, with the same arguments."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from jaxci.errors import MachineError, UsageError
from jaxci.host.process import Environment, capture
from jaxci.xla_source.patch import (
    Conflict,
    Files,
    Patch,
    is_in_tree,
    read_files,
    read_patch_bytes,
    write_files,
)

_SECONDS = 300
# The answers that patch assumes under Bazel, where it has no terminal, and no stray files.
_UNATTENDED = ("--batch", "--forward", "--no-backup-if-mismatch", "--reject-file=-")
_HEADER = re.compile(rb"^[ \tX]*(?:---|\+\+\+|\*\*\*|Index:|diff --git) +(.+?)\r?$", re.MULTILINE)
_DIRECTORY = re.compile(r"(?:^| )(?:-d ?|--directory[= ])(\S+)")
_FILE_OR_HUNK = re.compile(r"^patching file (.+)|^Hunk #(\d+) FAILED at (\d+)", re.MULTILINE)
_SERIOUS_TROUBLE = 2  # patch's exit status for anything but a hunk that does not apply.


@dataclass(frozen=True)
class GnuPatch(Patch):
    command: tuple[str, ...]
    names: frozenset[str]  # Every file that patch might choose, and maybe more.
    environment: Environment

    def paths(self) -> set[str]:
        return set(self.names)

    def reversed(self) -> "GnuPatch":
        # With fuzz, a hunk that deletes lines can be undone anywhere, and would pass for merged.
        return replace(self, command=(*self.command, "--reverse", "--fuzz=0"))

    def apply(self, files: Files) -> Files:
        with tempfile.TemporaryDirectory(prefix="jaxci-patch-") as scratch:
            write_files(Path(scratch), {name: files[name] for name in self.names & files.keys()})
            self.apply_in(Path(scratch))
            others = {name: data for name, data in files.items() if name not in self.names}
            return {**others, **read_files(Path(scratch), sorted(self.names))}

    def apply_in(self, tree: Path) -> None:
        (tree / _directory(self.command)).mkdir(parents=True, exist_ok=True)
        command = [*self.command, *_UNATTENDED, f"--input={self.path.absolute()}"]
        result = capture(command, {**self.environment, "LC_ALL": "C"}, _SECONDS, tree)
        if result.status is None:
            raise MachineError(
                f"The pin of XLA has Bazel run {command[0]}: {result.explain()}.",
                "Install GNU patch, which Bazel needs here too.",
            )
        if result.status == _SERIOUS_TROUBLE:
            raise UsageError(
                f"{self.path}: {' '.join((result.stderr or result.stdout).split())[:300]}",
                "Make the patch again with `git diff`, or correct the pin's patch_args.",
            )
        if not result.ok:
            raise Conflict(_first_failure(result.stdout))


def read_gnu_patch(
    path: Path, strip: int, command: Sequence[str], environment: Environment
) -> GnuPatch:
    data, directory = read_patch_bytes(path), _directory(command)
    stripped = [re.split("/+", written)[strip:] for written in _written_names(data)]
    names = {str(PurePosixPath(directory, *parts)) for parts in stripped if any(parts)}
    inside = frozenset(filter(is_in_tree, names))
    if not inside:
        advice = "Make it with `git diff`, at the root of XLA."
        raise UsageError(f"{path} names no file inside the source tree.", advice)
    return GnuPatch(path, data, [], tuple(command), inside, environment)


def _directory(command: Sequence[str]) -> str:
    return "".join(_DIRECTORY.findall(" ".join(command))[-1:])


def _written_names(data: bytes) -> Iterator[str]:
    """A name can hold spaces, be followed by a date, or be quoted, so each reading is given."""
    for header in _HEADER.findall(data):
        readings = [header.partition(b"\t")[0].strip(), *header.split()[:2]]
        for quoted in re.findall(rb'"((?:[^"\\]|\\.)+)"', header):
            with suppress(ValueError):
                readings.append(codecs.escape_decode(quoted)[0])
        yield from (os.fsdecode(name) for name in readings if name != b"/dev/null")


def _first_failure(output: str) -> str:
    name = ""
    for file, hunk, line in _FILE_OR_HUNK.findall(output):
        if hunk:
            return f"{name}, hunk {hunk} (line {line})"
        name = file
    if "find file to patch" in output:
        return "a file that it changes does not exist"
    return " ".join(output.split())[:300]
