"""Reads the Bazel version that a workspace requests, by bazelisk's rules."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.process import capture
from jaxci.text import content_lines, read_text

_LATIN_1 = "en_US.ISO-8859-1"


class RequestedVersion(NamedTuple):
    version: str  # A version, a series such as 7.x, `latest`, a path, or empty for any.
    source: str

    def accepts(self, found: str) -> bool:
        if self.version in ("", "latest"):
            return True
        series = re.fullmatch(r"([\d.]+\.)[x*]", self.version)
        return found.startswith(series[1]) if series else found == self.version

    def nearest_patches(self, available: Iterable[str]) -> list[str]:
        """The other patch releases of this version, nearest first, and of two the later.

        A version that the variable names is never replaced.
        """
        exact = re.fullmatch(r"(\d+\.\d+\.)(\d+)", self.version)
        if not exact or self.source == "USE_BAZEL_VERSION":
            return []
        patches = [v.removeprefix(exact[1]) for v in available if v.startswith(exact[1])]
        others = [int(patch) for patch in patches if patch.isdigit() and patch != exact[2]]
        others.sort(key=lambda patch: (abs(patch - int(exact[2])), -patch))
        return [f"{exact[1]}{patch}" for patch in others]


def wanted_version(config: Config) -> RequestedVersion:
    if version := config.environment.get("USE_BAZEL_VERSION", "").strip():
        return RequestedVersion(version, "USE_BAZEL_VERSION")
    homes = [Path(home)] if (home := config.environment.get("HOME")) else []
    for directory in (config.root, *homes):
        path = directory / ".bazeliskrc"
        pairs = [line.partition("=") for line in _lines(path)]
        if version := {k.strip(): v.strip() for k, _, v in pairs}.get("USE_BAZEL_VERSION", ""):
            return RequestedVersion(version, str(path))
    path = config.root / ".bazelversion"
    lines = _lines(path)
    return RequestedVersion(lines[0], str(path)) if lines else RequestedVersion("", "")


def _lines(path: Path) -> list[str]:
    # Unlike Path.is_file, this allows for a HOME that is another user's after su.
    return [line for _, line in content_lines(read_text(path))] if os.path.isfile(path) else []


def require_plain_paths(config: Config, wanted: RequestedVersion) -> None:
    """Refuses non-ASCII paths if the Latin-1 locale that Bazel 6 and 7 need is missing."""
    settings = config.settings
    paths = (config.root, config.cwd, settings.cache_dir, settings.bazel_output_base)
    odd = [path for path in paths if not str(path).isascii()]
    if odd and (wanted.version or "7").startswith(("6", "7")) and not _has_latin_1(config):
        raise UsageError(
            f"Bazel cannot use {odd[0]} on this machine, since its path is not ASCII.",
            f"Move it to a path that is, or install the locale {_LATIN_1}.",
        )


def _has_latin_1(config: Config) -> bool:
    # In a child process, since the locale is shared by all threads.
    code = f"import locale; locale.setlocale(locale.LC_CTYPE, {_LATIN_1!r})"
    return capture([sys.executable, "-I", "-c", code], config.environment).ok
