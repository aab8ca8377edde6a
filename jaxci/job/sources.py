"""Copies a Python project's sources, so that its build backend writes nothing into the original."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.host.git import Git
from jaxci.host.worktree import Repository
from jaxci.toolchain.pyproject import is_python_project

# A directory with one of these is a cache, an environment, or jaxci's results.
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", ".jaxci-files")
# setuptools would pack the stale files in these.
_SETUPTOOLS_BUILD = re.compile(r"lib|(lib|temp|bdist)\..+|scripts-.+")


def copy_sources(
    config: Config,
    project: Path,
    destination: Path,
    leave_out: Sequence[Path] = (),
    with_ignored: bool = False,
) -> Path:
    """Copies a project without what earlier builds left, and returns its place in the copy.

    A project in git is copied with its whole work tree and history, since it may take its version
    from a tag. With `with_ignored`, the files in `project` that git ignores are copied too.
    """
    project = project.resolve()
    if Git(project, config.environment).attempt("ls-files").stdout:
        top = Repository(project, config.environment).top
    else:
        top = config.root
    left_out = [path.resolve() for path in (*leave_out, config.settings.cache_dir, destination)]
    _Copier(config, top, left_out, project if with_ignored else None).copy(top, destination)
    return destination / project.relative_to(top)


class _Copier:
    def __init__(
        self, config: Config, top: Path, left_out: Sequence[Path], with_ignored: Path | None
    ) -> None:
        self._environment, self._top, self._with_ignored = config.environment, top, with_ignored
        self._left_out = set(left_out)
        self._tracked: set[Path] = set()  # With the directories that hold them.

    def copy(self, directory: Path, destination: Path) -> None:
        destination.mkdir(parents=True)
        git = Git(directory, self._environment)
        has_history = (directory / ".git").exists() and bool(git.resolve("HEAD"))
        if has_history:  # The top, or a submodule.
            self._read_file_lists(git)
        for path in filter(self._is_source, directory.iterdir()):
            copy = destination / path.name
            if path.is_symlink():
                leads_to = Path(os.path.normpath(directory / path.readlink()))
                copy.symlink_to(path.readlink() if leads_to.is_relative_to(self._top) else leads_to)
            elif path.is_dir():
                self.copy(path, copy)
            elif path.is_file():
                shutil.copy2(path, copy)
        if has_history:
            Repository(directory, self._environment).share_history(destination)

    def _read_file_lists(self, git: Git) -> None:
        def listed(*options: str) -> list[Path]:
            names = git("ls-files", "-z", *options).split("\0")
            return [git.directory / name for name in names if name]

        self._tracked.update(path for file in listed() for path in (file, *file.parents))
        for path in listed("--others", "--ignored", "--exclude-standard", "--directory"):
            if not (self._with_ignored and path.is_relative_to(self._with_ignored)):
                self._left_out.add(path)

    def _is_source(self, path: Path) -> bool:
        if path in self._tracked:
            return True
        if self._with_ignored and not (path.is_symlink() or os.access(path, os.R_OK)):
            return False  # Such as a container's data, which no build could read either.
        return not (path.name == ".git" or path in self._left_out or self._is_generated(path))

    def _is_generated(self, path: Path) -> bool:
        def holds(name: str) -> bool:
            return os.path.exists(path / name)

        if path.suffix == ".egg-info":  # In an unpacked sdist, it lists the package's data files.
            return not any((parent / "PKG-INFO").is_file() for parent in path.parents[:2])
        if path.parent.name == "build" and _SETUPTOOLS_BUILD.fullmatch(path.name):
            return is_python_project(path.parent.parent)
        is_cmake_build = holds("CMakeCache.txt") and not holds("CMakeLists.txt")
        return path.name == "__pycache__" or is_cmake_build or any(map(holds, _MARKERS))
