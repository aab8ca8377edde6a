"""The one answer to "which XLA?"."""

import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from jaxci.config.project import is_workspace
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.fetch import GitRemote
from jaxci.host.listener import notify
from jaxci.text import plural, read_text
from jaxci.toolchain.python import choose_version, install_python
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.patch import Files, Patch
from jaxci.xla_source.series import read_files, series_digest, touched
from jaxci.xla_source.trees import Trees, applicable

_FFI = "xla/ffi/api"


class Kind(StrEnum):
    PIN = "pin"
    HEADERS = "headers"  # The pin, in a workspace whose @xla is the locked jaxlib's FFI headers.
    COMMIT = "commit"
    MAIN = "main"
    TREE = "tree"


class Source(NamedTuple):
    """It has a `tree` of the user's, or else a commit of `remote`, unless it is the headers."""

    declared: XlaDependency
    kind: Kind
    commit: str = ""
    remote: GitRemote | None = None
    tree: Path | None = None
    dirty: bool = False

    def describe(self) -> str:
        if self.kind is Kind.HEADERS:
            return f"FFI headers of jaxlib {self.declared.jaxlib}"
        if self.tree:
            at = f" at {self.commit}" if self.commit else ""
            return f"{self.tree}{at}{' with changes' if self.dirty else ''}"
        origin = {Kind.PIN: "the pin", Kind.MAIN: "main"}.get(self.kind, "JAXCI_XLA_COMMIT")
        return f"{self.commit} ({origin})"

    @property
    def wants_patches(self) -> bool:
        if (asked := self.declared.config.settings.xla_apply_patches) is not None:
            return asked
        live = self.declared.live
        is_pinned = not self.tree and live and self.commit == live.commit
        return self.kind in (Kind.PIN, Kind.HEADERS) or bool(is_pinned)

    def touched_files(self) -> Files:
        """What the series would change, as it is before that."""
        names = touched(self.declared.patches)
        if self.remote:
            return Trees(self.declared.config).files_at(self.remote, self.commit, names)
        return read_files(self.tree or self.unpatched_copy(), names)

    def unpatched_copy(self) -> Path:
        config = self.declared.config
        if self.tree:
            return Trees(config).copy_of(self.tree)
        if self.remote:
            tree = Trees(config).at_commit(self.remote, self.commit)
            require_xla(tree, f"{self.commit} of {self.remote.name}")
            return tree
        version = choose_version(config)
        packages = install_python(config, version, None) / f"lib/python{version}/site-packages"
        return Trees(config).copy_of(packages / "jaxlib/include" / _FFI, within=_FFI)

    def obtain(self) -> "ResolvedXla":
        """A tree to build. A user's own is used as it is, unless patches are asked for."""
        patches = self.declared.patches if self.wants_patches else []
        tree = self.tree or self.unpatched_copy()
        if patches := applicable(patches, tree, f"XLA {self.describe()}"):
            tree = Trees(self.declared.config).patched(self.unpatched_copy(), patches)
        return ResolvedXla(self, tree, patches)


class ResolvedXla(NamedTuple):
    source: Source
    tree: Path | None  # None if Bazel fetches the pin itself.
    patches: list[Patch]

    def software(self) -> dict[str, str]:
        """For a run's record."""
        patches = series_digest(self.patches) if self.patches else "none applied"
        return {"xla": self.source.describe(), "xla_patches": patches}

    def announce(self) -> None:
        patches = f"{plural(len(self.patches), 'patch', 'patches')} applied"
        if not self.patches and not self.source.wants_patches:
            patches = "patches not applied (JAXCI_XLA_APPLY_PATCHES=1 applies them)"
        notify(f"XLA is {self.source.describe()}; {patches}")


def remote_of(declared: XlaDependency) -> GitRemote:
    config = declared.config
    if tree := config.settings.xla_git_dir:
        if not git.is_repository(tree):
            raise UsageError(
                f"JAXCI_XLA_GIT_DIR={tree} is not a git repository, so it has no commits.",
                "Name a clone of XLA, or unset it.",
            )
        return GitRemote(str(tree), "JAXCI_XLA_GIT_DIR", config.environment)
    return GitRemote(declared.remote, "JAXCI_XLA_REMOTE", config.environment)


def choose_source(declared: XlaDependency) -> Source | None:
    """None if nothing names or pins an XLA. Only main and named refs cost a request."""
    config, settings = declared.config, declared.config.settings
    if settings.xla_commit:
        remote = remote_of(declared)
        return Source(declared, Kind.COMMIT, remote.resolve(settings.xla_commit), remote)
    if tree := settings.xla_git_dir:
        if settings.clone_main_xla and not tree.is_relative_to(settings.cache_dir):
            notify("JAXCI_XLA_GIT_DIR is set, so JAXCI_CLONE_MAIN_XLA has no effect")
        require_xla(tree, f"JAXCI_XLA_GIT_DIR={tree}")
        return local_source(declared, tree)
    if settings.clone_main_xla:
        remote = remote_of(declared)
        return Source(declared, Kind.MAIN, remote.resolve("main"), remote)
    if not (pin := declared.live):
        return local_source(declared, config.root) if is_xla(config.root) else None
    if pin.path:
        return local_source(declared, pin.path)
    if declared.uses_headers:
        return Source(declared, Kind.HEADERS)
    return Source(declared, Kind.PIN, pin.commit, remote_of(declared))


def require_source(declared: XlaDependency) -> Source:
    if source := choose_source(declared):
        return source
    raise UsageError(
        f"{declared.config.root} has no live pin of XLA.",
        "Set JAXCI_XLA_COMMIT, JAXCI_XLA_GIT_DIR or JAXCI_CLONE_MAIN_XLA=1.",
    )


def local_source(declared: XlaDependency, tree: Path) -> Source:
    environment = declared.config.environment
    # A directory inside some other repository does not have that repository's commit.
    commit, dirty = git.describe(tree, environment) if (tree / ".git").exists() else (None, False)
    return Source(declared, Kind.TREE, commit or "", None, tree.resolve(), dirty)


def is_xla(tree: Path) -> bool:
    """Whether its workspace or module has that name."""
    files = [tree / name for name in ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")]
    named = re.compile(r"^(module|workspace)\(\s*name\s*=\s*[\"']xla[\"']", re.MULTILINE)
    return any(path.is_file() and named.search(read_text(path)) for path in files)


def require_xla(tree: Path, what: str) -> None:
    has_sources = is_workspace(tree) and (tree / "xla").is_dir() and not is_workspace(tree / "xla")
    if not (has_sources or is_xla(tree)):
        problem = "is not XLA" if tree.is_dir() else "is not a directory"
        raise UsageError(f"{what} {problem}.", "Name the root of XLA, with its WORKSPACE and xla/.")
