"""Checks a source distribution, which is read as untrusted input."""

import gzip
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import (
    InvalidSdistFilename,
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
)

from jaxci.config.load import Config
from jaxci.errors import JaxciError, UsageError
from jaxci.toolchain.uv import Unreachable, run_uv
from jaxci.wheels import archive
from jaxci.wheels.archive import SDIST_SUFFIX, Name
from jaxci.wheels.audit import Audit, Limits, size_faults

_DAMAGE = (tarfile.TarError, zlib.error, EOFError, OSError)


def audit_sdist(path: Path, limits: Limits) -> Audit:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.", "Name a wheel or an sdist.")
    try:
        distribution, version = parse_sdist_filename(path.name)
    except InvalidSdistFilename as error:
        raise UsageError(
            f"{path} is not named like an sdist: {error}.", "Name it NAME-VERSION.tar.gz."
        ) from None
    top = path.name.removesuffix(SDIST_SUFFIX)
    names, info = _read(path, f"{top}/PKG-INFO")
    audit, fields = Audit(path.name), HeaderParser().parsestr(info)
    audit.add("size", size_faults(path, limits))
    said = str(fields.get("Name", "")), str(fields.get("Version", ""))
    expected = distribution, canonicalize_version(version)
    if (canonicalize_name(said[0]), canonicalize_version(said[1])) != expected:
        found = " ".join(said).strip() or "nothing"
        audit.add(
            "metadata", [f"its name says {distribution} {version}, and PKG-INFO says {found}"]
        )
    if not names & {f"{top}/pyproject.toml", f"{top}/setup.py"}:
        audit.add("metadata", ["it has neither pyproject.toml nor setup.py"])
    outside = sorted(name for name in names if name.partition("/")[0] != top)
    audit.add("metadata", [f"{name} is not in {top}/" for name in outside])
    return audit


def _read(path: Path, info_name: str) -> tuple[set[str], str]:
    """The names of the members, and the text of one."""
    names: set[str] = set()
    info, expanded = "", 0
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for count, member in enumerate(tar, start=1):
                expanded += member.size
                archive.require_within_limits(path, count, expanded)
                archive.require_inside(path, member.name)
                if not (member.isfile() or member.isdir()):
                    raise archive.refusal(path, f"its member {member.name} is a link or a device")
                names.add(member.name)
                if member.name == info_name and (file := tar.extractfile(member)):
                    info = file.read(archive.MAX_TEXT_BYTES).decode(errors="replace")
            while stream.read(1 << 20):  # gzip's checksum is at the very end.
                archive.require_within_limits(path, len(names), stream.tell())
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is truncated or is not a tar.gz archive: {error}.",
            "Build or download it again.",
        ) from None
    return names, info


def mismatches(sdist: Path, wheel: Path) -> Iterator[str]:
    name = Name.of(wheel)
    if parse_sdist_filename(sdist.name) != (name.distribution, name.version):
        yield f"it is not {name.distribution} {name.version}, as its wheel is"


def rebuild_faults(
    config: Config, sdist: Path, wheel: Path, python: str, scratch: Path
) -> list[str]:
    """Builds a wheel from the sdist, as an installer would, and compares its files with `wheel`."""
    directory = Path(tempfile.mkdtemp(dir=scratch))
    options = ["--quiet", "--wheel", "--python", python, "--out-dir", str(directory)]
    try:
        run_uv(config, ["build", *options, str(sdist)], "build a wheel from the sdist")
    except Unreachable:
        raise
    except JaxciError:
        return ["no wheel can be built from it; uv's message says why"]
    (built,) = directory.glob("*.whl")
    ours, theirs = archive.installed_files(built), archive.installed_files(wheel)
    return [
        *mismatches(sdist, built),
        *(f"a wheel built from it lacks {name}" for name in sorted(theirs - ours)),
        *(f"a wheel built from it also has {name}" for name in sorted(ours - theirs)),
    ]
