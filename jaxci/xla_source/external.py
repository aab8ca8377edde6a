"""Fetches the Starlark files of another repository, such as @jax, that decides the pin of XLA."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import values_of
from jaxci.config.load import Config
from jaxci.errors import JaxciError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.fetch import GitRemote
from jaxci.host.listener import notify

_GITHUB = re.compile(r"https://(?:github\.com|api\.github\.com/repos)/([^/]+/[^/]+)/")
_READ = ("*.bzl", "*.patch", "*.diff")


class External(NamedTuple):
    """An external repository as a workspace defines it: a local `path`, or a `revision`."""

    name: str
    revision: str = ""  # A commit or a tag.
    remote: str = ""
    path: Path | None = None

    def __str__(self) -> str:
        where = self.path or self.revision
        return f"@{self.name} at {where}" if where else f"@{self.name}"


class NotFetched(Exception):
    """The pin is in a repository that cannot be read. `error` says why."""

    def __init__(self, repository: External, cause: JaxciError) -> None:
        self.repository = repository
        problem = f"The pin of XLA comes from {repository}. {cause.problem}"
        self.error = type(cause)(problem, cause.advice)


def github_remote(urls: Sequence[str]) -> str:
    """The git remote of the repository that a URL of GitHub's downloads from, if there is one."""
    match = next(filter(None, map(_GITHUB.match, urls)), None)
    return f"https://github.com/{match[1]}" if match else ""


class Externals(NamedTuple):
    config: Config
    flags: Sequence[str]  # Bazel's, which may override a repository.
    fetch: bool  # Without it, only the cache is read.

    def overridden(self, name: str) -> Path | None:
        given = [value.partition("=") for value in values_of(self.flags, "override_repository")]
        path = {key: value for key, _, value in given}.get(name, "")
        path = path.replace("%workspace%", str(self.config.root))
        return self.config.cwd / path if path else None

    def directory(self, repository: External) -> Path:
        config, name, address = self.config, repository.name, repository.remote
        setting = f"--override_repository={name}=DIRECTORY"
        if name == "jax" and (not address or "JAXCI_JAX_REMOTE" in config.settings.given):
            address = config.settings.jax_remote
        cache, key = Cache(config.settings.cache_dir), f"{repository.remote} {repository.revision}"
        if (cached := cache.entry_path("starlark", key)).is_dir():
            return cached
        if not self.fetch:
            advice = "Run `jaxci xla show` first, which fetches it."
            raise UsageError("A dry run does not fetch that repository.", advice)
        if not address:
            raise UsageError("Its git remote is not known.", f"Give Bazel {setting}.")
        setting = "JAXCI_JAX_REMOTE" if name == "jax" else setting
        remote = GitRemote(address, setting, config.environment, config.cwd)

        def build(directory: Path) -> None:
            notify(f"reading the pin of XLA in {repository} from {remote.name}")
            remote.check_out(remote.resolve(repository.revision), directory, _READ)
            shutil.rmtree(directory / ".git")

        return cache.entry("starlark", key, build)
