"""A repository's dependency on XLA: its pins, its patches and the remote to fetch from."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from jaxci.bazel.rc import RcFiles
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel_version import wanted_version
from jaxci.toolchain.python import choose_version
from jaxci.xla_source.patch import Patch, read_patch
from jaxci.xla_source.pins import HEADERS, Mode, Pin, Pins
from jaxci.xla_source.series import DEFAULT_DIRECTORY, SERIES, listed_in

UPSTREAM = "https://github.com/openxla/xla"
_GITHUB = re.compile(r"https://(?:github\.com|api\.github\.com/repos)/([^/]+/[^/]+)/")


class XlaDependency:
    """Reads each part lazily, so that a broken pin or patch fails only commands that need it."""

    def __init__(self, config: Config, flags: Sequence[str] = (), command: str = "build") -> None:
        self.config = config
        self.flags = RcFiles(config.root, config.environment).effective(command, flags)
        self.mode = Mode.of(self.flags, wanted_version(config).version)

    @cached_property
    def _finder(self) -> Pins:
        return Pins(self.config.root, self.mode)

    @property
    def module_name(self) -> str | None:
        return self._finder.module_name

    def mentions(self, text: str) -> int:
        """Counts `text` in WORKSPACE, MODULE.bazel and the files that they load."""
        return sum(file.text.count(text) for file in self._finder.files())

    @cached_property
    def pins(self) -> list[Pin]:
        return self._finder.all()

    @property
    def live(self) -> Pin | None:
        return next((pin for pin in self.pins if pin.live), None)

    @property
    def uses_headers(self) -> bool:
        return bool(self.live and self.live.form == HEADERS)

    @cached_property
    def jaxlib(self) -> str:
        """The jaxlib version in the workspace's lock files."""
        lock = lockfiles.requirements_lock(self.config, choose_version(self.config), None)
        return lockfiles.pinned_versions(lock).get("jaxlib", "unknown")

    @property
    def remote(self) -> str:
        """JAXCI_XLA_REMOTE, else the repository that the pin downloads from."""
        if named := self.config.settings.xla_remote or (self.live and self.live.remote):
            return named
        match = next(filter(None, map(_GITHUB.match, self.live.urls if self.live else ())), None)
        return f"https://github.com/{match[1]}" if match else UPSTREAM

    @cached_property
    def directory(self) -> Path | None:
        """The directory of patches, if the repository has one besides its pin's list."""
        named = self.config.project.xla.patches
        directory = self.config.root / (named or DEFAULT_DIRECTORY)
        if named and not directory.is_dir():
            raise UsageError(f"xla.patches names {directory}, which is missing.", "Correct it.")
        listed = self.live and self.live.patches and not (directory / SERIES).exists()
        return directory if directory.is_dir() and not listed else None

    @cached_property
    def patches(self) -> list[Patch]:
        strips = {path: self.live.strip for path, _ in self.live.patches} if self.live else {}
        for path in listed_in(self.directory) if self.directory else ():
            strips.setdefault(path, 1)
        return [read_patch(path, strip) for path, strip in strips.items()]

    @property
    def patched_by_bazel(self) -> bool:
        """Whether the live pin applies the whole series itself."""
        return self.uses_headers or len(self.live.patches if self.live else ()) == len(self.patches)
