"""The copy of the repository in which a bisection builds and runs, one variant at a time."""

import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import link_tree
from jaxci.host.git import Git
from jaxci.host.locks import locked
from jaxci.host.process import capture
from jaxci.host.worktree import Repository
from jaxci.job.variant import Source, check_out, find_source
from jaxci.results.envelope import Variant
from jaxci.results.run import Run
from jaxci.workflows.bisect.record import Point
from jaxci.workflows.job_command import JobCommand
from jaxci.workflows.processes import step_command

_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")


class BuildCache(NamedTuple):
    """Where one variant's `--build` is kept, for the steps that come back to it."""

    directory: Path

    @property
    def output(self) -> Path:
        """What `{build}` stands for."""
        return self.directory / "output"

    @property
    def in_tree(self) -> Path:
        """What the build made or changed in the tree. It exists once the build is whole."""
        return self.directory / "tree"


class Checkout:
    """The tree has one path for all steps and all searches, which keeps Bazel's caches warm."""

    def __init__(self, config: Config, results: Path) -> None:
        self._config = config
        self.repository = Repository(config.root, config.environment)
        cache = Cache(config.settings.cache_dir.resolve())
        self._home = cache.directory(f"bisect/{digest(str(config.root))}")
        self._builds = self._home / "builds" / digest(str(results))
        self._results = results
        self.tree = self._home / "tree"

    def locked(self) -> AbstractContextManager[None]:
        return locked(self._home, "another bisection in this repository")

    def source_of(self, point: Point) -> Source:
        return find_source(self._config, self.repository, Variant(point.commit), self._results)

    def switch_to(self, point: Point) -> Config:
        """Returns the configuration of that commit. Its `cwd` is where the job starts."""
        return check_out(self._config, self.repository, Variant(), self.source_of(point), self.tree)

    def build_cache(self, point: Point) -> BuildCache:
        return BuildCache(self._builds / digest(repr(point)))

    def keep_build(self, cache: BuildCache) -> None:
        git = Git(self.tree, self._config.environment)
        made = git("ls-files", "-z", "--others", "--modified", "--directory").split("\0")
        partial = cache.directory / "partial"
        partial.mkdir()
        for name in {name for name in made if name and os.path.lexists(self.tree / name)}:
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            _copy(self.tree / name, partial / name)
        partial.rename(cache.in_tree)

    def restore_build(self, cache: BuildCache) -> None:
        shutil.copytree(cache.in_tree, self.tree, symlinks=True, dirs_exist_ok=True)

    def forget_builds(self) -> None:
        """A later search builds again, since the compiler or the command's inputs may change."""
        shutil.rmtree(self._builds, ignore_errors=True)

    def shut_down_bazel(self) -> None:
        if (output := Path(f"{self.tree}.output")).exists():
            root = self.tree / self._config.root.relative_to(self.repository.top)
            places = {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": str(output)}
            capture(
                step_command(["bazel", "shutdown"]), {**self._config.environment, **places}, 120
            )

    def relocated(self, command: JobCommand, is_built: bool) -> JobCommand:
        """The job with its paths pointing into the tree, and the user's untracked inputs in it."""
        arguments = []
        for word in command.arguments[1:]:
            before, equals, value = word.rpartition("=")
            path, colons, case = value.partition("::")
            is_path = path and not path.startswith(("-", "//")) and "\0" not in path
            moved = self._relocated_path(path, is_built) if is_path else path
            arguments.append(f"{before}{equals}{moved}{colons}{case}")
        variables = {**self._config.environment, **command.environment}
        paths = {
            name: ":".join(self._relocated_path(p, is_built) for p in variables[name].split(":"))
            for name in _SEARCH_PATHS
            if variables.get(name)
        }
        return JobCommand((command.name, *arguments), {**command.environment, **paths})

    def _relocated_path(self, path: str, is_built: bool) -> str:
        own = Path(os.path.normpath(self._config.cwd.resolve() / path))
        if not own.is_relative_to(self.repository.top):
            return str(own) if path.startswith("..") and os.path.lexists(own) else path
        name = own.relative_to(self.repository.top)
        if os.path.lexists(self.tree / name):
            return str(self.tree / name) if os.path.isabs(path) else path
        git = Git(self.repository.top, self._config.environment, {"core.quotePath": "false"})
        if not os.path.lexists(own) or git("ls-files", "--", f":(literal){name}"):
            return str(self.tree / name) if os.path.isabs(path) else path  # Not in this commit.
        if own.suffix == ".py" and own.is_file():  # A new test, which imports what is beside it.
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(own, self.tree / name)
            return str(self.tree / name) if os.path.isabs(path) else path
        # The user's own build must not stand in for one that --build did not make.
        is_users_build = is_built and (own.is_dir() or ".so" in own.suffixes)
        return str(self.tree / name if is_users_build else own)

    def require_own_code(self, run: Run, is_built: bool) -> None:
        """Refuses a run that took the project from the user's checkout, as editable installs do."""
        top, cache = self.repository.top, self._config.settings.cache_dir.resolve()
        tracked = set(Git(top, self._config.environment)("ls-files", "-z").split("\0"))
        for path in (Path(name).resolve() for name in run.loaded):
            if path.is_relative_to(top) and not path.is_relative_to(cache):
                is_library = ".so" in path.suffixes and "-packages/" not in str(path)
                if str(path.relative_to(top)) in tracked or (is_built and is_library):
                    raise UsageError(
                        f"The tests loaded {path} from your checkout, so every step would test it.",
                        "Put the package's directory on PYTHONPATH, which jaxci points at each "
                        "commit, or use --fresh-env.",
                    )


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        link_tree(source, destination)
    else:
        shutil.copy2(source, destination, follow_symlinks=False)
