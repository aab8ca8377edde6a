"""Chooses the code of a comparison's base and head, and checks each out in a tree of its own."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from jaxci.config.load import Config
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.worktree import Repository
from jaxci.job.imports import ImportCheck
from jaxci.job.variant import Source, check_out, describe_variant, find_source
from jaxci.results.envelope import Variant

NAMES = ("base", "head")


class SideTrees:
    def __init__(
        self,
        config: Config,
        kind: str,
        variants: tuple[Variant, Variant],
        results: Path,
        allow_identical: bool = False,
    ) -> None:
        """Chooses each side's code.

        If the variants are equal, the base is the merge base with main.
        """
        self._config = config
        self.repository = repository = Repository(config.root, config.environment)
        self.variants = dict(zip(NAMES, variants, strict=True))
        self._same_settings = variants[0]._replace(commit=variants[1].commit) == variants[1]
        base = head = find_source(config, repository, variants[1], results)
        if variants[0].commit:
            base = find_source(config, repository, variants[0], results)
        elif self._same_settings and not allow_identical:
            base = Source(repository.merge_base(head.commit))
        self.sources, self.same_code = {"base": base, "head": head}, base == head
        self._loaded_by: dict[str, set[str]] = {}  # The sides that load each library.
        cache = Cache(config.settings.cache_dir.resolve())
        self.directory = cache.directory(f"{kind}/{digest(str(config.root))}")

    @property
    def identical(self) -> bool:
        return self.same_code and self._same_settings

    def describe(self, name: str) -> str:
        return describe_variant(self.variants[name], self.sources[name])

    def locked(self) -> AbstractContextManager[None]:
        """Announces the sides and locks their trees, which this repository's comparisons reuse."""
        for name in NAMES:
            notify(f"{name}: {self.describe(name)}")
        return locked(self.directory, "another comparison in this repository")

    def check_out_both(self) -> dict[str, Config]:
        """Copies both sides. Call it before any build, so that a later edit reaches neither."""
        return {name: self._check_out(name) for name in NAMES}

    def _check_out(self, name: str) -> Config:
        variant, source, tree = self.variants[name], self.sources[name], self.directory / name
        checkout = check_out(self._config, self.repository, variant, source, tree)
        # The work tree's [bench] table holds for both sides: an old commit may have none.
        project = msgspec.structs.replace(checkout.project, bench=self._config.project.bench)
        return checkout._replace(project=project)

    def import_check(self, name: str) -> ImportCheck:
        others = [self.repository.top, *(self.directory / n for n in NAMES if n != name)]
        shared = None if self.same_code else self._loaded_by
        cache = self._config.settings.cache_dir
        return ImportCheck(name, self.directory / name, others, cache, shared)

    def own_copy(self, name: str, path: Path, scratch: Path) -> Path | None:
        """The side's own copy of a file, or None if only the other side has one."""
        real = path.parent.resolve() / path.name
        if not real.is_relative_to(top := self.repository.top):
            return path
        copies = {side: self.directory / side / real.relative_to(top) for side in NAMES}
        if any(copy.exists() for copy in copies.values()):
            return copies[name] if copies[name].exists() else None
        if path.is_file():  # Git ignores it. Beside it are the user's modules, not the side's.
            (folder := scratch / digest(str(real))).mkdir(exist_ok=True)
            return Path(shutil.copy2(path, folder))
        return path
