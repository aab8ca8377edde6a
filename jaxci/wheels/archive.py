"""Reads wheels as untrusted input: no member is ever unpacked under its own name."""

import errno
import hashlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from jaxci.errors import UsageError

SDIST_SUFFIX = ".tar.gz"
MAX_EXPANDED_BYTES = 8 << 30
MAX_MEMBERS = 200_000
MAX_TEXT_BYTES = 64 << 20
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    UnicodeError,
)


class Name(NamedTuple):
    distribution: str
    version: Version
    tags: frozenset[Tag]

    @classmethod
    def of(cls, path: Path) -> "Name":
        try:
            distribution, version, _, tags = parse_wheel_filename(path.name)
        except (InvalidWheelFilename, InvalidVersion) as error:
            raise UsageError(
                f"{path} is not named like a wheel: {error}.", "Name a .whl file."
            ) from None
        return cls(distribution, version, tags)

    def fits(self, python: str) -> bool:
        """Whether that Python, such as 3.12 or 3.14-ft, could install it on some platform."""
        minor = int("".join(filter(str.isdigit, python[2:])))
        abi = f"cp3{minor}{'' if python[-1].isdigit() else 't'}"
        platforms = [tag.platform for tag in self.tags]
        accepted = {*cpython_tags((3, minor), [abi], platforms)}
        accepted |= {*compatible_tags((3, minor), f"cp3{minor}", platforms)}
        return bool(accepted & self.tags)


def installed_name(member: str) -> str | None:
    """The member's path in site-packages, or None if it is not copied there unchanged."""
    top, _, rest = member.partition("/")
    if top.endswith(".data"):
        return rest.partition("/")[2] if rest.startswith(("purelib/", "platlib/")) else None
    return None if top.endswith(".dist-info") else member


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def open_wheel(path: Path) -> Iterator[zipfile.ZipFile]:
    """Raises UsageError for a damaged archive, also if that shows only inside the block."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.", "Name a wheel.")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(path, archive.infolist())
            yield archive
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # A bad offset.
            raise
        raise UsageError(
            f"{path} is truncated or is not a ZIP archive: {error}.", "Build or download it again."
        ) from None


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    # zipfile never yields more than a member's stated size, so these bounds hold.
    require_within_limits(path, len(members), sum(member.file_size for member in members))
    for name, count in Counter(member.filename for member in members).items():
        require_inside(path, name)
        if count > 1:
            raise refusal(path, f"it has {name} more than once")


def require_within_limits(path: Path, members: int, expanded_bytes: int) -> None:
    if expanded_bytes > MAX_EXPANDED_BYTES:
        raise refusal(path, f"it expands to over {MAX_EXPANDED_BYTES >> 30} GiB")
    if members > MAX_MEMBERS:
        raise refusal(path, f"it has over {MAX_MEMBERS} members")


def require_inside(path: Path, member: str) -> None:
    if member.startswith("/") or "\\" in member or ".." in member.split("/"):
        raise refusal(path, f"its member {member} would be unpacked outside it")


def refusal(path: Path, reason: str) -> UsageError:
    return UsageError(f"{path} is refused: {reason}.", "Do not install or publish it.")


def files_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [member for member in archive.infolist() if not member.is_dir()]


def installed_files(wheel: Path) -> set[str]:
    """The members that are not metadata."""
    with open_wheel(wheel) as archive:
        names = [member.filename for member in files_of(archive)]
    return {name for name in names if not name.partition("/")[0].endswith(".dist-info")}


def text_of(archive: zipfile.ZipFile, name: str) -> str:
    """The text of a member, or "" if it is missing."""
    try:
        with archive.open(name) as file:
            return file.read(MAX_TEXT_BYTES).decode(errors="replace")
    except KeyError:
        return ""


def digest_of(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, algorithm: str = "sha256"
) -> bytes:
    digest = hashlib.new(algorithm)
    with archive.open(member) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.digest()


def differing_members(first: Path, second: Path) -> list[str]:
    """What makes two wheels or sdists differ. Empty only if their bytes are the same."""
    if sha256_of(first) == sha256_of(second):
        return []
    if first.name.endswith(SDIST_SUFFIX):
        return ["its bytes"]
    found = []
    for path in (first, second):
        with open_wheel(path) as archive:
            found.append(
                {
                    m.filename: (digest_of(archive, m), m.date_time, m.external_attr)
                    for m in files_of(archive)
                }
            )
    differences = []
    for name in sorted(found[0].keys() | found[1].keys()):
        one, other = (members.get(name) for members in found)
        if not one or not other or one[0] != other[0]:
            differences.append(name if one and other else f"{name} (in only one)")
        elif one != other:
            differences.append(f"{name} (time or mode)")
    return differences or ["the order or compression of the members"]
