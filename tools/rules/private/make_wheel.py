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


def metadata(project: dict[str, Any], name: str, version: str, requires: list[str]) -> str:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", name),
        ("Version", version),
        ("Summary", project.get("description")),
        ("License-Expression", project.get("license")),
        ("Requires-Python", project.get("requires-python")),
        *(("Classifier", classifier) for classifier in project.get("classifiers", [])),
        *(("Requires-Dist", requirement.replace("{version}", version)) for requirement in requires),
    ]
    return "".join(f"{key}: {value}\n" for key, value in fields if value)


def record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        writer.writerow([name, f"sha256={digest}", len(data)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()


def information(
    spec: dict[str, Any], project: dict[str, Any], name: str, version: str
) -> dict[str, str]:
    requires = spec["requires"] or project.get("dependencies", [])
    pure = str(spec["tag"].endswith("-any")).lower()
    files = {
        "METADATA": metadata(project, name, version, requires),
        "WHEEL": f"{_HEADER}Root-Is-Purelib: {pure}\nTag: {spec['tag']}\n",
    }
    if scripts := project.get("scripts"):
        lines = "".join(f"{script} = {target}\n" for script, target in scripts.items())
        files["entry_points.txt"] = f"[console_scripts]\n{lines}"
    if spec["license"]:
        files["licenses/LICENSE"] = Path(spec["license"]).read_text()
    return files


def main(spec: dict[str, Any]) -> None:
    project = tomllib.loads(Path(spec["pyproject"]).read_text())["project"]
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
    for member, text in information(spec, project, name, version).items():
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
