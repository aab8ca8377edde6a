"""A repository's dependency on XLA: its pins, its patches and the remote to fetch from."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from jaxci.bazel.rc import RcFiles
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel_version import wanted_version
from jaxci.toolchain.python import choose_version
from jaxci.xla_source.external import Externals, github_remote
from jaxci.xla_source.gnu_patch import read_gnu_patch
from jaxci.xla_source.patch import Patch, read_patch
from jaxci.xla_source.pins import HEADERS, Mode, Pin, Pins
from jaxci.xla_source.series import DEFAULT_DIRECTORY, SERIES, listed_in

UPSTREAM = "https://github.com/openxla/xla"


class XlaDependency:
    """Reads each part lazily, so that a broken pin or patch fails only commands that need it."""

    def __init__(
        self, config: Config, flags: Sequence[str] = (), command: str = "build", fetch: bool = True
    ) -> None:
        """Without `fetch`, a pin that comes from another repository is read only if cached."""
        self.config = config
        self._fetch = fetch
        self.flags = RcFiles(config.root, config.environment).effective(command, flags)
        self.mode = Mode.of(self.flags, wanted_version(config).version)

    @cached_property
    def _finder(self) -> Pins:
        return Pins(self.config.root, self.mode, Externals(self.config, self.flags, self._fetch))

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

    def require_live(self) -> Pin | None:
        """The live pin. Raises if it is in another repository, and that could not be fetched."""
        if self.live and self.live.unread:
            raise self.live.unread
        return self.live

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
        return github_remote(self.live.urls if self.live else ()) or UPSTREAM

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
        live = self.require_live()
        patches = {path: self._read_listed(live, path) for path, _ in live.patches} if live else {}
        for path in listed_in(self.directory) if self.directory else ():
            if path not in patches:
                patches[path] = read_patch(path, 1)
        return list(patches.values())

    def _read_listed(self, pin: Pin, path: Path) -> Patch:
        if pin.runs_gnu_patch:
            return read_gnu_patch(path, pin.strip, pin.patch_command, self.config.environment)
        return read_patch(path, pin.strip)

    @property
    def patch_cmds(self) -> tuple[str, ...]:
        """The shell commands that the live pin runs after its patches."""
        if not (live := self.require_live()):
            return ()
        if live.patch_cmds is None:
            raise UsageError(
                f"{live.call}: cannot tell the value of patch_cmds, so XLA cannot be patched.",
                "Write it as a list of strings, or set JAXCI_XLA_APPLY_PATCHES=0.",
            )
        return live.patch_cmds

    def shown(self, patch: Path) -> str:
        """A patch's path in this repository, or in the external one that it belongs to."""
        return self._finder.name_of(patch)

    @property
    def patched_by_bazel(self) -> bool:
        """Whether the live pin applies the whole series itself."""
        return self.uses_headers or len(self.live.patches if self.live else ()) == len(self.patches)
