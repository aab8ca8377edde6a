"""Builds the programs of a comparison's two sides, each in a tree of its own."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxci.bench.formats import need_of_module, needs_python
from jaxci.bench.program import Program
from jaxci.bench.programs import BuiltPrograms, build_targets, file_program, split_targets
from jaxci.bench.request import ComparisonRequest
from jaxci.bench.session import BenchSession
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.listener import notify
from jaxci.job.imports import ImportCheck
from jaxci.job.side_trees import NAMES, SideTrees
from jaxci.job.user_files import titles_of
from jaxci.job.variant import Source, check_variant_for_targets, find_interpreter, shown_environment
from jaxci.model import Need
from jaxci.results.envelope import Variant
from jaxci.wheels.native_code import build_side


class BuiltSide(NamedTuple):
    name: str
    source: Source
    committed: tuple[int, int]
    built: BuiltPrograms
    imports: ImportCheck


class Sides(SideTrees):
    def __init__(self, config: Config, request: ComparisonRequest, results: Path) -> None:
        variants = request.base, request.head
        super().__init__(config, "bench", variants, results, request.allow_identical)

    def build(self, session: BenchSession) -> list[BuiltSide]:
        checkouts = self.check_out_both()
        base, head = (self._build(name, checkouts[name], session) for name in NAMES)
        if unknown := [pattern for pattern in head.built.absent if pattern in base.built.absent]:
            raise UsageError(f"Neither side has {unknown[0]}.", "Check the target's name.")
        return [base, head]

    def _build(self, name: str, checkout: Config, session: BenchSession) -> BuiltSide:
        variant, source = self.variants[name], self.sources[name]
        patterns, files = split_targets(self._config, session.request.targets)
        _refuse_without_effect(variant, patterns, files)
        imports = self.import_check(name)
        if patterns:
            notify(f"building the {name} side")
        built = build_targets(session, checkout, patterns, f"{name} bazel", is_copy=True)
        if any(path.suffix == ".py" for path in files) or (files and checkout.project.bench.build):
            build_side(name, checkout, self._python(name, checkout, session), session.log_of)
        for path, title in titles_of(files, self._config.root).items():
            if program := self._file_program(path, title, name, checkout, session):
                built.programs[title] = program._replace(check_imports=imports)
                built.needs.extend(_needs(program, name))
        if variables := shown_environment(variant):
            built = built._replace(software=built.software | {"with": variables})
        return BuiltSide(name, source, self.repository.age(source.commit), built, imports)

    def _file_program(
        self, path: Path, title: str, name: str, checkout: Config, session: BenchSession
    ) -> Program | None:
        if not (copy := self.own_copy(name, path, session.scratch)):
            return None
        path = copy
        if needs_python(path):
            return file_program(path, title, self._python(name, checkout, session), checkout)
        if not (path.is_relative_to(self.directory) or self.same_code):
            raise UsageError(
                f"{title} is built already, so both sides would run the same code.",
                "Name its Bazel target, or say how to build it in bench.build of jaxci.toml.",
            )
        return file_program(path, title, None, checkout)

    def _python(self, name: str, checkout: Config, session: BenchSession) -> str:
        variant, accelerator = self.variants[name], session.inventory.accelerator
        variant = variant._replace(python=variant.python or session.request.python)
        requirements = ["google-benchmark", "absl-py", "pytest"]
        requirements += self._config.project.bench.requirements
        return find_interpreter(self._config, checkout, variant, accelerator, requirements)


def _needs(program: Program, side: str) -> Iterator[Need]:
    """The devices that a compiler module needs.

    A module that the base cannot read is not an error here. It becomes that benchmark's error.
    """
    if program.source:
        python, *_, path, title = program.command
        with suppress(*([UsageError] if side == "base" else [])):
            yield need_of_module(Path(path), title, python, program.environment)


def _refuse_without_effect(variant: Variant, patterns: list[str], files: list[Path]) -> None:
    if variant.xla and files:
        raise UsageError(
            f"{files[0].name} is not a Bazel target, so another XLA would not reach it.",
            "Name Bazel targets, or compare two jax versions or interpreters.",
        )
    if patterns:
        check_variant_for_targets(variant)
