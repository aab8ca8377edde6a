"""Chooses the code of a comparison's two sides, and builds each in a tree of its own."""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.bench.building import build_side
from jaxci.bench.formats import need_of_module, needs_python
from jaxci.bench.imports import ImportCheck
from jaxci.bench.program import Program
from jaxci.bench.programs import (
    BuiltPrograms,
    build_targets,
    file_program,
    split_targets,
    titles_of,
)
from jaxci.bench.request import ComparisonRequest
from jaxci.bench.session import BenchSession
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.worktree import Repository
from jaxci.job.variant import (
    Source,
    check_out,
    describe_variant,
    find_interpreter,
    find_source,
    shown_environment,
)
from jaxci.model import Need
from jaxci.results.envelope import Variant

NAMES = ("base", "head")


class BuiltSide(NamedTuple):
    name: str
    source: Source
    committed: tuple[int, int]
    built: BuiltPrograms
    imports: ImportCheck


class Sides:
    def __init__(self, config: Config, request: ComparisonRequest, results: Path) -> None:
        self._config = config
        self._repository = repository = Repository(config.root, config.environment)
        self._variants = {"base": request.base, "head": request.head}
        self._same_settings = request.base._replace(commit=request.head.commit) == request.head
        base = head = find_source(config, repository, request.head, results)
        if request.base.commit:
            base = find_source(config, repository, request.base, results)
        elif self._same_settings and not request.allow_identical:
            base = Source(repository.merge_base(head.commit))
        self._sources, self._same_code = {"base": base, "head": head}, base == head
        self._loaded_by: dict[str, set[str]] = {}  # The sides that load each library.
        cache = Cache(config.settings.cache_dir.resolve())
        self._trees = cache.directory(f"bench/{digest(str(config.root))}")

    @property
    def identical(self) -> bool:
        return self._same_code and self._same_settings

    def describe(self, name: str) -> str:
        return describe_variant(self._variants[name], self._sources[name])

    def locked(self) -> AbstractContextManager[None]:
        """Announces the sides and locks their trees, which this repository's comparisons reuse."""
        for name in NAMES:
            notify(f"{name}: {self.describe(name)}")
        return locked(self._trees, "another comparison in this repository")

    def build(self, session: BenchSession) -> list[BuiltSide]:
        """Both are checked out first, so that an edit during the first build reaches neither."""
        checkouts = {name: self._check_out(name) for name in NAMES}
        return [self._build(name, checkouts[name], session) for name in NAMES]

    def _check_out(self, name: str) -> Config:
        variant, source, tree = self._variants[name], self._sources[name], self._trees / name
        checkout = check_out(self._config, self._repository, variant, source, tree)
        # The work tree's [bench] table holds for both sides: an old commit may have none.
        project = msgspec.structs.replace(checkout.project, bench=self._config.project.bench)
        return checkout._replace(project=project)

    def _build(self, name: str, checkout: Config, session: BenchSession) -> BuiltSide:
        variant, source = self._variants[name], self._sources[name]
        patterns, files = split_targets(self._config, session.request.targets)
        _refuse_without_effect(variant, patterns, files)
        others = [self._repository.top, *(self._trees / other for other in NAMES if other != name)]
        shared = None if self._same_code else self._loaded_by
        imports = ImportCheck(
            name, self._trees / name, others, self._config.settings.cache_dir, shared
        )
        if patterns:
            notify(f"building the {name} side")
        built = build_targets(session, checkout, patterns, f"{name} bazel", is_copy=True)
        if any(path.suffix == ".py" for path in files) or (files and checkout.project.bench.build):
            build_side(name, checkout, self._python(name, checkout, session), session)
        for path, title in titles_of(files, self._config.root).items():
            if program := self._file_program(path, title, name, checkout, session):
                built.programs[title] = program._replace(check_imports=imports)
                built.needs.extend(_needs(program, name))
        if variables := shown_environment(variant):
            built = built._replace(software=built.software | {"with": variables})
        return BuiltSide(name, source, self._repository.age(source.commit), built, imports)

    def _file_program(
        self, path: Path, title: str, name: str, checkout: Config, session: BenchSession
    ) -> Program | None:
        """The side's own copy of a file, or None if only the other side has one."""
        real = path.parent.resolve() / path.name
        if real.is_relative_to(top := self._repository.top):
            copies = {side: self._trees / side / real.relative_to(top) for side in NAMES}
            if any(copy.exists() for copy in copies.values()):
                path = copies[name]
                if not path.exists():
                    return None
            elif path.is_file():  # Beside it are the user's modules, which would be imported.
                (folder := session.scratch / digest(title)).mkdir(exist_ok=True)
                path = Path(shutil.copy2(path, folder))
        if needs_python(path):
            return file_program(path, title, self._python(name, checkout, session), checkout)
        if not (path.is_relative_to(self._trees) or self._same_code):
            raise UsageError(
                f"{title} is built already, so both sides would run the same code.",
                "Name its Bazel target, or say how to build it in bench.build of jaxci.toml.",
            )
        return file_program(path, title, None, checkout)

    def _python(self, name: str, checkout: Config, session: BenchSession) -> str:
        variant, accelerator = self._variants[name], session.inventory.accelerator
        variant = variant._replace(python=variant.python or session.request.python)
        requirements = ["google-benchmark", "absl-py", "pytest"]
        requirements += self._config.project.bench.requirements
        return find_interpreter(self._config, checkout, variant, accelerator, requirements)


def _needs(program: Program, side: str) -> Iterator[Need]:
    """A base that cannot read its module is left to say so as the benchmark's error."""
    if program.source:
        python, *_, path, title = program.command
        with suppress(*([UsageError] if side == "base" else [])):
            yield need_of_module(Path(path), title, python, program.environment)


def _refuse_without_effect(variant: Variant, patterns: list[str], files: list[Path]) -> None:
    if variant.xla and files:
        raise UsageError(
            f"{files[0].name} is no Bazel target, so another XLA would not reach it.",
            "Name Bazel targets, or compare two jax versions or interpreters.",
        )
    if (variant.jax or variant.python) and patterns:
        raise UsageError(
            "A Bazel target brings its own Python and jax, so another would not reach it.",
            "Name Python files, or compare two commits whose lock files differ.",
        )
