"""XLA's source in the cache. Each tree is a git repository with one commit for each patch."""

import glob
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.fetch import GitRemote
from jaxci.host.files import link_tree
from jaxci.host.git import Git
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.process import capture
from jaxci.text import shorten
from jaxci.xla_source.patch import Files, Patch, read_files
from jaxci.xla_source.series import PatchState, series_digest, touched, try_series

BASE, PATCHED = "refs/jaxci/base", "refs/jaxci/patched"
_UNUSED_DAYS = 14
_COMMAND_SECONDS = 600  # As in Bazel.


class Trees:
    """Makes and finds the cached trees: commits, copies of a local tree, and patched copies."""

    def __init__(self, config: Config) -> None:
        self._cache = Cache(config.settings.cache_dir)
        self._environment = config.environment

    def path_of(self, commit: str) -> Path:
        return self._cache.entry_path(f"xla-{commit[:12]}", commit)

    def at_commit(self, remote: GitRemote, commit: str) -> Path:
        def build(directory: Path) -> None:
            notify(f"fetching XLA {commit[:12]} from {remote.name}")
            remote.check_out(commit, directory)

        return self._entry(f"xla-{commit[:12]}", commit, build)

    def part_of(self, remote: GitRemote, commit: str, paths: Sequence[str]) -> Path:
        """A workspace with only these files and directories of `commit`."""

        def build(directory: Path) -> None:
            notify(f"fetching {paths[0]} of XLA {commit[:12]} from {remote.name}")
            remote.check_out(commit, directory, [f"/{glob.escape(path)}" for path in paths])
            shutil.rmtree(directory / ".git")
            (directory / "WORKSPACE").touch()
            self._start_repository(directory, f"Copy part of {commit}")

        return self._entry("xla-part", repr((commit, paths)), build)

    def files_at(self, remote: GitRemote, commit: str, names: Sequence[str]) -> Files:
        """Reads the named files at `commit`, with a sparse checkout if its tree is not cached."""
        if self.path_of(commit).is_dir():
            return read_files(self.at_commit(remote, commit), names)

        def build(directory: Path) -> None:
            notify(f"fetching the patched files of XLA {commit[:12]} from {remote.name}")
            remote.check_out(commit, directory, [f"/{glob.escape(name)}" for name in names])
            shutil.rmtree(directory / ".git")

        return read_files(self._cache.entry("xla-files", repr((commit, names)), build), names)

    def copy_of(self, tree: Path, within: str = "") -> Path:
        """Snapshots a directory, untracked files included, at `within` in a new cached tree."""
        files = _files_under(tree)
        stamps = [f"{p} {(s := p.lstat()).st_size} {s.st_ctime_ns} {s.st_mode}" for p in files]

        def build(directory: Path) -> None:
            for path in files:
                copy = directory / within / path.relative_to(tree)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy, follow_symlinks=False)
            if within:
                (directory / "WORKSPACE").touch()
            self._start_repository(directory, f"Copy {tree.name}")

        return self._entry("xla-copy", digest(within, *stamps), build)

    def patched(self, base: Path, patches: Sequence[Patch], commands: Sequence[str] = ()) -> Path:
        def build(directory: Path) -> None:
            self.clone(base, directory)
            self.apply(directory, patches, commands)

        return self._entry("xla-patched", f"{base.name} {series_digest(patches, commands)}", build)

    def clone(self, base: Path, directory: Path) -> None:
        # git never changes an object, so those can be shared. It does change its other files.
        shutil.copytree(base / ".git", directory / ".git", ignore=shutil.ignore_patterns("objects"))
        link_tree(base / ".git" / "objects", directory / ".git" / "objects")
        git = Git(directory, self._environment)
        git("reset", "--quiet", "--hard")
        git("update-ref", BASE, "HEAD")

    def apply(
        self, directory: Path, patches: Sequence[Patch], commands: Sequence[str] = ()
    ) -> None:
        """Applies the patches, and then runs a pin's patch_cmds, in Bazel's order."""
        git = Git(directory, self._environment)
        for patch in patches:
            patch.apply_in(directory)
            git.commit_all(f"Apply {patch.path.name}")
        for command in commands:
            result = capture(
                ["bash", "-c", command], self._environment, _COMMAND_SECONDS, directory
            )
            if not result.ok:
                raise UsageError(
                    f"`{shorten(command.strip(), 300)}` of patch_cmds failed: {result.explain()}",
                    "Correct it, or set JAXCI_XLA_APPLY_PATCHES=0 to go without patches.",
                )
        if commands:
            git.commit_all("Run patch_cmds")
        git("update-ref", PATCHED, "HEAD")

    def _start_repository(self, directory: Path, message: str) -> None:
        git = Git(directory, self._environment)
        git("init", "--quiet", "--template=")
        git.commit_all(message)

    def _entry(self, name: str, key: str, build: Callable[[Path], None]) -> Path:
        def build_and_mark(directory: Path) -> None:
            build(directory)
            Git(directory, self._environment)("update-ref", PATCHED, "HEAD")
            self._remove_unused()

        tree = self._cache.entry(name, key, build_and_mark)
        self._restore(tree)
        return tree

    def _restore(self, tree: Path) -> None:
        """Reverts any change to a cached tree. Child processes get its path, and may edit it."""
        git = Git(tree, self._environment)
        with locked(tree):
            moved = len(set(git("rev-parse", "HEAD", PATCHED).split())) > 1
            if moved or git("status", "--porcelain", "--ignored"):
                notify(f"undoing changes in {tree}; to edit XLA, use `jaxci xla checkout`")
                git("reset", "--quiet", "--hard", PATCHED)
                git("clean", "--quiet", "-ffdx")
            os.utime(tree)

    def _remove_unused(self) -> None:
        for tree in self._cache.directory("tools").glob("xla-*"):
            with suppress(OSError):
                if tree.stat().st_mtime < time.time() - _UNUSED_DAYS * 86400:
                    # Renamed first, so that a kill leaves no half tree under a good name.
                    shutil.rmtree(tree.rename(tree.with_name(f".{tree.name}.old.partial")))


def applicable(patches: Sequence[Patch], tree: Path, what: str) -> list[Patch]:
    """The patches that the tree does not have yet. Raises if one conflicts."""
    checks = try_series(patches, read_files(tree, touched(patches)))
    for check in checks:
        if check.state is PatchState.CONFLICTS:
            raise UsageError(
                f"{check.patch.path.name} conflicts with {what}: {check.conflict}.",
                "Rework the patch, or set JAXCI_XLA_APPLY_PATCHES=0 to go without patches.",
            )
        if check.state is PatchState.UPSTREAM:
            notify(f"{check.patch.path.name} is already upstream")
    return [check.patch for check in checks if check.state is PatchState.APPLIES]


def _files_under(tree: Path) -> list[Path]:
    files = []
    for folder, folders, names in os.walk(tree):
        folders[:] = sorted(name for name in folders if name != ".git")
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        kept = [n for n in names if n != ".git"] + [n for n in links if not n.startswith("bazel-")]
        files += [Path(folder, name) for name in sorted(kept)]
    return files
