"""Checks out other commits of a repository into separate directories, without changing it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.git import Git
from jaxci.host.process import Environment

_MAIN = ("origin/HEAD", "origin/main", "main", "origin/master", "master")


class Repository:
    def __init__(self, inside: Path, environment: Environment) -> None:
        found = Git(inside, environment).attempt("rev-parse", "--show-toplevel")
        if not found.ok:
            raise UsageError(
                f"{inside} is not in a git work tree ({found.explain()}).",
                "Run this in one, or start one with `git init` and a commit.",
            )
        self.top = Path(found.stdout.removesuffix("\n"))
        self._environment = environment
        self._git = Git(self.top, environment)

    def commit(self, revision: str) -> str:
        if commit := self._git.resolve(revision):
            return commit
        advice = "Correct it, or fetch it: a CI checkout is often shallow."
        advice = "Commit the files first." if revision == "HEAD" else advice
        raise UsageError(f"{self.top} has no commit {revision}.", advice)

    def merge_base(self, commit: str) -> str:
        """Returns the newest merge base with any local or remote main, since one may be stale."""
        mains = [name for name in _MAIN if self._git.resolve(name)]
        mains = [name for name in mains if not name.endswith("master")] or mains
        if mains and (base := self._git.attempt("merge-base", commit, *mains).stdout.strip()):
            return base
        raise UsageError("Found no merge base with main.", "Fetch main's history, or give --base.")

    def age(self, commit: str) -> tuple[int, int]:
        """Returns a sort key for commits: the commit time, then the number of ancestors."""
        seconds = self._git("log", "-1", "--no-show-signature", "--format=%ct", commit)
        return int(seconds), int(self._git("rev-list", "--count", commit))

    def changes(self, ignored: Sequence[Path] = ()) -> list[str]:
        """The files that differ from HEAD, and those that git neither tracks nor ignores."""
        status = self._git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        entries = [(entry[:2] == "??", entry[3:]) for entry in status.split("\0") if entry]
        return [
            name
            for is_new, name in entries
            if not (is_new and self._is_generated(name, ignored))
            and not (self.top / name).is_dir()  # A submodule, or one of Bazel's links.
        ]

    def changed_submodules(self) -> list[str]:
        """The submodules that are at another commit, or in which a tracked file differs."""
        status = self._git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        names = [entry[3:] for entry in status.split("\0") if entry]
        return [name for name in names if (self.top / name / ".git").exists()]

    def _is_generated(self, name: str, ignored: Sequence[Path]) -> bool:
        return "__pycache__/" in name or any((self.top / name).is_relative_to(p) for p in ignored)

    def copy_to(self, directory: Path, commit: str, changes: Sequence[str] = ()) -> None:
        """Checks out `commit` plus `changes`. Unchanged files stay, so builds are incremental."""
        directory.mkdir(parents=True, exist_ok=True)
        git = Git(directory, self._environment)
        # The old .git refers to objects in the source repository, which may have been pruned.
        shutil.rmtree(directory / ".git", ignore_errors=True)
        git("init", "--quiet", "--template=")
        for name, content in self._alternates().items():
            (directory / ".git" / name).write_bytes(content)
        git("reset", "--quiet", commit)
        git("checkout", "--quiet", "--force", "--detach", commit)
        git("clean", "--quiet", "-ffdx")
        for name in changes:
            source, copy = self.top / name, directory / name
            if copy.is_dir() and not copy.is_symlink():
                shutil.rmtree(copy)
            elif os.path.lexists(copy):
                copy.unlink()
            if source.is_symlink() or source.is_file():
                for folder in [f for f in copy.parents if f.is_file()]:
                    folder.unlink()
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, copy, follow_symlinks=False)

    def share_history(self, copy: Path) -> None:
        """Gives a copy of the work tree a repository of its own, with the same refs and index."""
        git = Git(copy, self._environment)
        git("init", "--quiet", "--template=")
        for name, content in self._alternates().items():
            (copy / ".git" / name).write_bytes(content)
        listing = ("for-each-ref", "--format=update %(refname) %(objectname)")
        git("update-ref", "--stdin", stdin=self._git(*listing, "refs/heads", "refs/tags"))
        if branch := self._git.attempt("symbolic-ref", "--quiet", "HEAD").stdout.strip():
            git("symbolic-ref", "HEAD", branch)
        else:
            git("update-ref", "--no-deref", "HEAD", self.commit("HEAD"))
        git("update-index", "-z", "--index-info", stdin=self._git("ls-files", "-z", "--stage"))
        git("update-index", "-q", "--unmerged", "--refresh")

    def _alternates(self) -> dict[str, bytes]:
        objects, shallow = (
            self.top / self._git("rev-parse", "--git-path", name).removesuffix("\n")
            for name in ("objects", "shallow")
        )
        files = {"objects/info/alternates": bytes(objects) + b"\n"}
        return files | ({"shallow": shallow.read_bytes()} if shallow.exists() else {})
