"""Chooses the XLA to build against: the pin, a commit, main or a local tree."""

import re
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.project import is_workspace
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.fetch import GitRemote
from jaxci.host.listener import notify
from jaxci.text import plural, read_text
from jaxci.toolchain.python import choose_version, install_python
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.patch import Files, Patch, read_files
from jaxci.xla_source.series import series_digest, touched
from jaxci.xla_source.trees import Trees, applicable

FFI_HEADERS = "xla/ffi/api"


class Kind(StrEnum):
    PIN = "pin"
    HEADERS = "headers"  # The pin, in a workspace whose @xla is the locked jaxlib's FFI headers.
    COMMIT = "commit"
    MAIN = "main"
    TREE = "tree"


class Source(NamedTuple):
    """Where XLA comes from: a local `tree`, a `commit` of `remote`, or jaxlib's headers."""

    dependency: XlaDependency
    kind: Kind
    commit: str = ""
    remote: GitRemote | None = None
    tree: Path | None = None
    dirty: bool = False

    def describe(self) -> str:
        if self.kind is Kind.HEADERS:
            return f"FFI headers of jaxlib {self.dependency.jaxlib}"
        if self.tree:
            at = f" at {self.commit}" if self.commit else ""
            return f"{self.tree}{at}{' with changes' if self.dirty else ''}"
        origin = {Kind.PIN: "the pin", Kind.MAIN: "main"}.get(self.kind, "JAXCI_XLA_COMMIT")
        return f"{self.commit} ({origin})"

    @property
    def wants_patches(self) -> bool:
        if (setting := self.dependency.config.settings.xla_apply_patches) is not None:
            return setting
        live = None if self.tree else self.dependency.require_live()
        is_pinned = live and self.commit == live.commit
        return self.kind in (Kind.PIN, Kind.HEADERS) or bool(is_pinned)

    def touched_files(self) -> Files:
        """Returns the unpatched content of the files that the patches change."""
        names = touched(self.dependency.patches)
        if self.remote:
            return Trees(self.dependency.config).files_at(self.remote, self.commit, names)
        return read_files(self.tree or self.unpatched_copy(), names)

    def unpatched_copy(self) -> Path:
        config = self.dependency.config
        if self.tree:
            return Trees(config).copy_of(self.tree)
        if self.remote:
            tree = Trees(config).at_commit(self.remote, self.commit)
            require_xla(tree, f"{self.commit} of {self.remote.name}")
            return tree
        version = choose_version(config)
        packages = install_python(config, version, None) / f"lib/python{version}/site-packages"
        return Trees(config).copy_of(packages / "jaxlib/include" / FFI_HEADERS, within=FFI_HEADERS)

    def obtain(self) -> "ResolvedXla":
        """Fetches and patches the source. A local tree is used in place unless it is patched."""
        dependency = self.dependency
        patches = dependency.patches if self.wants_patches else []
        commands = dependency.patch_cmds if self.wants_patches else ()
        tree = self.tree or self.unpatched_copy()
        patches = applicable(patches, tree, f"XLA {self.describe()}")
        if patches or commands:
            tree = Trees(dependency.config).patched(self.unpatched_copy(), patches, commands)
        return ResolvedXla(self, tree, patches, commands)


class ResolvedXla(NamedTuple):
    """A source, with the tree that a build uses and the patches that are applied to it."""

    source: Source
    tree: Path | None  # None if Bazel fetches the pin itself.
    patches: list[Patch]
    commands: Sequence[str] = ()  # The pin's patch_cmds.

    def software(self) -> dict[str, str]:
        """Returns the XLA version and the patches' digest, as stored with a run's results."""
        patches = series_digest(self.patches, self.commands)
        patches = patches if self.patches or self.commands else "none applied"
        return {"xla": self.source.describe(), "xla_patches": patches}

    def announce(self) -> None:
        patches = f"{plural(len(self.patches), 'patch', 'patches')} applied"
        if self.commands:
            patches += f", and {plural(len(self.commands), 'command')} of patch_cmds run"
        if not self.patches and not self.source.wants_patches:
            patches = "patches not applied (JAXCI_XLA_APPLY_PATCHES=1 applies them)"
        notify(f"XLA is {self.source.describe()}; {patches}")


def remote_of(dependency: XlaDependency) -> GitRemote:
    config = dependency.config
    if tree := config.settings.xla_git_dir:
        if not git.is_repository(tree):
            raise UsageError(
                f"JAXCI_XLA_GIT_DIR={tree} is not a git repository, so it has no commits.",
                "Name a clone of XLA, or unset it.",
            )
        return GitRemote(str(tree), "JAXCI_XLA_GIT_DIR", config.environment, config.cwd)
    return GitRemote(dependency.remote, "JAXCI_XLA_REMOTE", config.environment, config.cwd)


def named_revision(config: Config) -> str:
    """The commit, branch or tag that the settings ask for, as it was written."""
    settings = config.settings
    wants_main = settings.clone_main_xla and not settings.xla_git_dir
    return settings.xla_commit or ("main" if wants_main else "")


def choose_source(dependency: XlaDependency) -> Source | None:
    """Returns None if no setting or pin names an XLA. Only a branch or tag needs the network."""
    config, settings = dependency.config, dependency.config.settings
    if settings.xla_commit:
        remote = remote_of(dependency)
        return Source(dependency, Kind.COMMIT, remote.resolve(settings.xla_commit), remote)
    if tree := settings.xla_git_dir:
        if settings.clone_main_xla and not tree.is_relative_to(settings.cache_dir):
            notify("JAXCI_XLA_GIT_DIR is set, so JAXCI_CLONE_MAIN_XLA has no effect")
        require_xla(tree, f"JAXCI_XLA_GIT_DIR={tree}")
        return local_source(dependency, tree)
    if settings.clone_main_xla:
        remote = remote_of(dependency)
        return Source(dependency, Kind.MAIN, remote.resolve("main"), remote)
    if not (pin := dependency.require_live()):
        return local_source(dependency, config.root) if is_xla(config.root) else None
    if pin.path:
        return local_source(dependency, pin.path)
    if dependency.uses_headers:
        return Source(dependency, Kind.HEADERS)
    return Source(dependency, Kind.PIN, pin.commit, remote_of(dependency))


def require_source(dependency: XlaDependency) -> Source:
    if source := choose_source(dependency):
        return source
    raise UsageError(
        f"{dependency.config.root} has no live pin of XLA.",
        "Set JAXCI_XLA_COMMIT, JAXCI_XLA_GIT_DIR or JAXCI_CLONE_MAIN_XLA=1.",
    )


def local_source(dependency: XlaDependency, tree: Path) -> Source:
    environment = dependency.config.environment
    # A directory inside some other repository does not have that repository's commit.
    commit, dirty = git.describe(tree, environment) if (tree / ".git").exists() else (None, False)
    return Source(dependency, Kind.TREE, commit or "", None, tree.resolve(), dirty)


def is_xla(tree: Path) -> bool:
    """Whether the Bazel workspace or module in `tree` is named xla."""
    files = [tree / name for name in ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")]
    named = re.compile(r"^(module|workspace)\(\s*name\s*=\s*[\"']xla[\"']", re.MULTILINE)
    return any(path.is_file() and named.search(read_text(path)) for path in files)


def require_xla(tree: Path, what: str) -> None:
    has_sources = is_workspace(tree) and (tree / "xla").is_dir() and not is_workspace(tree / "xla")
    if not (has_sources or is_xla(tree)):
        problem = "is not XLA" if tree.is_dir() else "is not a directory"
        raise UsageError(f"{what} {problem}.", "Name the root of XLA, with its WORKSPACE and xla/.")
