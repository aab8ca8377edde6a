"""Which Bazel a workspace asks for, by bazelisk's rules."""

import re
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.text import content_lines, read_text


class Wanted(NamedTuple):
    version: str  # A version, a series such as 7.x, `latest`, a path, or empty for any.
    source: str

    def accepts(self, found: str) -> bool:
        if self.version in ("", "latest"):
            return True
        series = re.fullmatch(r"([\d.]+\.)[x*]", self.version)
        return found.startswith(series[1]) if series else found == self.version


def wanted_version(config: Config) -> Wanted:
    if version := config.environment.get("USE_BAZEL_VERSION", "").strip():
        return Wanted(version, "USE_BAZEL_VERSION")
    homes = [Path(home)] if (home := config.environment.get("HOME")) else []
    for directory in (config.root, *homes):
        path = directory / ".bazeliskrc"
        pairs = [line.partition("=") for line in _lines(path)]
        if version := {k.strip(): v.strip() for k, _, v in pairs}.get("USE_BAZEL_VERSION", ""):
            return Wanted(version, str(path))
    path = config.root / ".bazelversion"
    return Wanted(lines[0], str(path)) if (lines := _lines(path)) else Wanted("", "")


def _lines(path: Path) -> list[str]:
    try:
        present = path.is_file()
    except PermissionError:  # HOME can be another user's after su.
        present = False
    return [line for _, line in content_lines(read_text(path))] if present else []
