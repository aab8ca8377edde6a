"""Whether a wheel's name, metadata and RECORD agree with each other and with its files."""

import base64
import csv
import io
import zipfile
from collections.abc import Iterator
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name, canonicalize_version

from jaxci.wheels.archive import Name, digest_of, files_of, text_of

_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")


def info_directories(archive: zipfile.ZipFile) -> list[str]:
    tops = {name.partition("/")[0] for name in archive.namelist()}
    return sorted(top for top in tops if top.endswith(".dist-info"))


def metadata_faults(archive: zipfile.ZipFile, name: Name, info: str) -> Iterator[str]:
    fields = HeaderParser().parsestr(text_of(archive, f"{info}/METADATA"))
    sources = {
        f"{info}/METADATA": (str(fields.get("Name", "")), str(fields.get("Version", ""))),
        info: info.removesuffix(".dist-info").rpartition("-")[::2],
    }
    expected = (name.distribution, canonicalize_version(name.version))
    for source, (distribution, version) in sources.items():
        if (canonicalize_name(distribution), canonicalize_version(version)) != expected:
            found = f"{distribution} {version}".strip() or "nothing"
            yield f"its name says {name.distribution} {name.version}, and {source} says {found}"
    for key, parse in (("Requires-Dist", Requirement), ("Requires-Python", SpecifierSet)):
        for value in fields.get_all(key, []):
            try:
                parse(str(value))
            except ValueError:
                yield f"{info}/METADATA has the invalid {key}: {value}"
    yield from _tag_faults(archive, name, info)


def _tag_faults(archive: zipfile.ZipFile, name: Name, info: str) -> Iterator[str]:
    fields = HeaderParser().parsestr(text_of(archive, f"{info}/WHEEL"))
    if not str(fields.get("Wheel-Version", "")).startswith("1."):
        yield "WHEEL lacks Wheel-Version 1.x"
    lines = fields.get_all("Tag", [])
    written = [str(line).strip() for line in lines]
    try:
        agree = {tag for line in written for tag in parse_tag(line)} == name.tags
    except ValueError:
        agree = False
    if not agree:
        named = ", ".join(sorted(map(str, name.tags)))
        yield f"its name has the tags {named}, and WHEEL has {', '.join(written) or 'none'}"


def record_faults(archive: zipfile.ZipFile, info: str) -> Iterator[str]:
    record = f"{info}/RECORD"
    try:
        rows = {
            row[0]: [*row[1:], "", ""]
            for row in csv.reader(io.StringIO(text_of(archive, record)))
            if row
        }
    except csv.Error as error:
        yield f"{record} cannot be read: {error}"
        return
    if not rows:
        yield f"{record} is missing or empty"
        return
    members = {member.filename: member for member in files_of(archive)}
    for missing in sorted(name for name in rows.keys() - members.keys() if not name.endswith("/")):
        yield f"RECORD lists {missing}, which is not in the wheel"
    for name, member in members.items():
        if name not in (record, f"{record}.jws", f"{record}.p7s"):
            yield from _member_faults(archive, member, rows.get(name))


def _record_hash(archive: zipfile.ZipFile, member: zipfile.ZipInfo, algorithm: str) -> str:
    return base64.urlsafe_b64encode(digest_of(archive, member, algorithm)).decode().rstrip("=")


def _member_faults(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, row: list[str] | None
) -> Iterator[str]:
    algorithm, _, recorded = (row or [""])[0].partition("=")
    if not row:
        yield f"{member.filename} is not in RECORD"
    elif algorithm not in _HASHES:
        yield f"{member.filename} has no strong hash in RECORD"
    elif _record_hash(archive, member, algorithm) != recorded.rstrip("="):
        yield f"{member.filename} does not have the hash in RECORD"
    elif row[1] not in ("", str(member.file_size)):
        yield f"{member.filename} does not have the size in RECORD"
