"""Lists a repository's patch series, and checks whether each patch applies to an XLA tree."""

import os
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.text import content_lines, read_text
from jaxci.xla_source.patch import Conflict, Files, Patch

DEFAULT_DIRECTORY = "xla_patches"
SERIES = "series"


class PatchState(StrEnum):
    APPLIES = "applies"
    UPSTREAM = "already upstream"
    CONFLICTS = "conflicts"


class PatchCheck(NamedTuple):
    patch: Patch
    state: PatchState
    conflict: str = ""


def listed_in(directory: Path) -> list[Path]:
    """Returns the patches in the series file, or without one all patches, sorted by name."""
    if not (directory / SERIES).exists():
        return sorted(path for path in directory.glob("*") if path.suffix in (".patch", ".diff"))
    lines = content_lines(read_text(directory / SERIES))
    for number, name in lines:
        if not os.path.isfile(directory / name) or ".." in Path(name).parts or name.startswith("/"):
            raise UsageError(
                f"{directory / SERIES}, line {number}: {directory} has no file {name}.",
                "Correct the name, or remove the line.",
            )
    return [directory / name for _, name in lines]


def series_digest(patches: Sequence[Patch], commands: Sequence[str] = ()) -> str:
    return digest(*(patch.data.decode(errors="surrogateescape") for patch in patches), *commands)


def touched(patches: Sequence[Patch]) -> list[str]:
    return sorted({path for patch in patches for path in patch.paths()})


def try_series(patches: Sequence[Patch], files: Files) -> list[PatchCheck]:
    """Checks each patch on top of the earlier ones that applied."""
    checks = []
    for index, patch in enumerate(patches):
        try:
            files = patch.apply(files)
            checks.append(PatchCheck(patch, PatchState.APPLIES))
        except Conflict as conflict:
            if _is_upstream(patch, patches[index + 1 :], files):
                checks.append(PatchCheck(patch, PatchState.UPSTREAM))
            else:
                checks.append(PatchCheck(patch, PatchState.CONFLICTS, str(conflict)))
    return checks


def _is_upstream(patch: Patch, later: Sequence[Patch], files: Files) -> bool:
    """Whether the patch applies in reverse, if need be after reverting later patches."""
    candidates = [files]
    for other in reversed(later):
        with suppress(Conflict):
            candidates.append(other.reversed().apply(candidates[-1]))
    for candidate in candidates:
        with suppress(Conflict):
            patch.reversed().apply(candidate)
            return True
    return False
