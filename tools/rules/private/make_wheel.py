"""Writes a wheel whose bytes depend on nothing but its files and its pyproject.toml."""

import base64
import csv
import hashlib
import io
import json
import re
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import Any

_VERSION = re.compile(rb'^__version__ = "([^"]+)"', re.MULTILINE)
_HEADER = "Wheel-Version: 1.0\nGenerator: jaxci\n"
_EARLIEST = (1980, 1, 1, 0, 0, 0)


def for_extra(requirement: str, extra: str) -> str:
    """The requirement, with a marker that limits it to an extra."""
    name, _, marker = (part.strip() for part in requirement.partition(";"))
    condition = f"({marker}) and " if marker else ""
    return f'{name} ; {condition}extra == "{extra}"'


def metadata(project: dict[str, Any], name: str, version: str, requires: list[str]) -> str:
    """`requires`, unless it is empty, replaces the project's dependencies and its extras."""
    requirements, extras = list(requires or project.get("dependencies", [])), []
    for key, listed in {} if requires else project.get("optional-dependencies", {}).items():
        extras.append(extra := re.sub(r"[-_.]+", "-", key).lower())
        requirements += [for_extra(requirement, extra) for requirement in listed]
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", name),
        ("Version", version),
        ("Summary", project.get("description")),
        ("License-Expression", project.get("license")),
        ("Requires-Python", project.get("requires-python")),
        *(("Classifier", classifier) for classifier in project.get("classifiers", [])),
        *(("Project-URL", f"{label}, {url}") for label, url in project.get("urls", {}).items()),
        *(("Provides-Extra", extra) for extra in extras),
        *(("Requires-Dist", each.replace("{version}", version)) for each in requirements),
    ]
    return "".join(f"{key}: {value}\n" for key, value in fields if value)


def entry_points(project: dict[str, Any]) -> str:
    """The text of entry_points.txt. JAX finds a PJRT plugin by the group `jax_plugins`."""
    groups = {"console_scripts": project.get("scripts", {}), **project.get("entry-points", {})}
    return "\n".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
        if entries
    )


def record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        writer.writerow([name, f"sha256={digest}", len(data)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()


def dist_info_files(
    spec: dict[str, Any], project: dict[str, Any], name: str, version: str
) -> dict[str, str]:
    pure = str(spec["tag"].endswith("-any")).lower()
    files = {
        "METADATA": metadata(project, name, version, spec["requires"]),
        "WHEEL": f"{_HEADER}Root-Is-Purelib: {pure}\nTag: {spec['tag']}\n",
    }
    if text := entry_points(project):
        files["entry_points.txt"] = text
    if spec["license"]:
        files["licenses/LICENSE"] = Path(spec["license"]).read_text()
    return files


def main(spec: dict[str, Any]) -> None:
    project = tomllib.loads(Path(spec["pyproject"]).read_text())["project"]
    if not isinstance(project.get("license", ""), str):
        sys.exit(f'{spec["pyproject"]}: `license` must be an SPDX expression, such as "MIT"')
    found = _VERSION.search(Path(spec["version_file"]).read_bytes())
    if not found:
        sys.exit(f'{spec["version_file"]} has no line `__version__ = "..."`')
    name, version = spec["distribution"] or project["name"], found[1].decode() + spec["suffix"]
    files = {member: Path(path).read_bytes() for member, path in sorted(spec["files"].items())}
    for member in [
        member for member, path in spec["files"].items() if path == spec["version_file"]
    ]:
        files[member] = _VERSION.sub(f'__version__ = "{version}"'.encode(), files[member])
    stem = f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}"
    for member, text in dist_info_files(spec, project, name, version).items():
        files[f"{stem}.dist-info/{member}"] = text.encode()
    files[f"{stem}.dist-info/RECORD"] = record(files, f"{stem}.dist-info/RECORD")
    with zipfile.ZipFile(Path(spec["output"], f"{stem}-{spec['tag']}.whl"), "w") as wheel:
        for member, data in files.items():
            entry = zipfile.ZipInfo(member, _EARLIEST)
            entry.external_attr = (
                0o100755 if data.startswith((b"\x7fELF", b"#!")) else 0o100644
            ) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
