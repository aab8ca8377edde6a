"""Prepares the head, and the base if there is one: its code, its interpreter and its files."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxci.compile.request import CompileRequest, ProgramSource
from jaxci.config.load import Config
from jaxci.errors import BuildError, UsageError
from jaxci.host.cache import digest
from jaxci.host.process import capture
from jaxci.job.imports import ImportCheck
from jaxci.job.interpreter import choose_python
from jaxci.job.side_trees import SideTrees
from jaxci.job.user_files import environment_for_files
from jaxci.job.variant import check_variant_for_targets, describe_variant, find_interpreter
from jaxci.model import Accelerator
from jaxci.results.directory import ResultsDirectory
from jaxci.results.envelope import Variant
from jaxci.standalone.bench import start
from jaxci.toolchain import xla_gpu
from jaxci.toolchain.python import choose_version
from jaxci.wheels.native_code import build_side
from jaxci.workspace.building import building, failure, is_absent
from jaxci.workspace.flags import project_flags, with_python_version

_LISTING_SECONDS = 120


class ProgramFile(NamedTuple):
    """A file, and how to start a worker for it."""

    source: ProgramSource
    prefix: str  # Of its programs' names. It tells the files of one Bazel target apart.
    path: Path
    command: Sequence[str]
    environment: Mapping[str, str]
    cwd: Path


class PreparedSide(NamedTuple):
    name: str
    files: list[ProgramFile]
    description: str = ""
    commit: tuple[str, bool] | None = None  # With whether it has changes, if it was checked out.
    imports: ImportCheck | None = None
    problem: str = ""  # Why a base has no files.


class SideMaker:
    def __init__(
        self,
        config: Config,
        request: CompileRequest,
        sources: Sequence[ProgramSource],
        results: ResultsDirectory,
        scratch: Path,
    ) -> None:
        self._config, self._request, self._sources = config, request, sources
        self._results, self._scratch = results, scratch

    @contextmanager
    def prepared(self) -> Iterator[tuple[PreparedSide, PreparedSide | None]]:
        """Yields the head and the base. Where both have the work tree's code, nothing is copied."""
        head, base = self._request.head, self._request.base
        if not base or not (base == head or base.commit or head.commit):
            yield self._in_place("head", head), base and self._in_place("base", base)
            return
        trees = SideTrees(self._config, "compile", (base, head), self._results.path)
        with trees.locked():
            checkouts = trees.check_out_both()
            yield self._in_tree("head", trees, checkouts), self._base_in_tree(trees, checkouts)

    def _in_place(self, name: str, variant: Variant) -> PreparedSide:
        environment = {**self._config.environment, **variant.environment}
        config = self._config._replace(environment=environment)
        files = self._files(name, config, variant, lambda path: path, is_copy=False)
        return PreparedSide(name, files, describe_variant(variant, None))

    def _in_tree(self, name: str, trees: SideTrees, checkouts: dict[str, Config]) -> PreparedSide:
        def own_copy(path: Path) -> Path | None:
            return trees.own_copy(name, path, self._scratch)

        files = self._files(name, checkouts[name], trees.variants[name], own_copy, is_copy=True)
        commit, changes = trees.sources[name]
        description, imports = trees.describe(name), trees.import_check(name)
        return PreparedSide(name, files, description, (commit, bool(changes)), imports)

    def _base_in_tree(self, trees: SideTrees, checkouts: dict[str, Config]) -> PreparedSide:
        """Prepares the base. Its build may fail, since the head may be the change that fixes it."""
        try:
            return self._in_tree("base", trees, checkouts)
        except BuildError as error:
            return PreparedSide("base", [], trees.describe("base"), problem=error.problem)

    def _files(
        self,
        side: str,
        config: Config,
        variant: Variant,
        own_copy: Callable[[Path], Path | None],
        is_copy: bool,
    ) -> list[ProgramFile]:
        labels = [source for source in self._sources if not source.path]
        files = self._files_of_targets(side, config, variant, labels, is_copy) if labels else []
        copies = {source.title: own_copy(source.path) for source in self._sources if source.path}
        if not copies:
            return files
        python, compiler = self._interpreter(config, variant)
        if is_copy and any(path and path.suffix == ".py" for path in copies.values()):
            build_side(side, config, python, self._log)
        command = [python, start.__file__, "..compile.worker", "main"]
        environment = environment_for_files(config, compiler)
        for source in [source for source in self._sources if source.path]:
            if (path := copies[source.title]) and path.is_file():
                files.append(ProgramFile(source, "", path, command, environment, config.root))
            elif side == "head":
                raise UsageError(f"The head has no {source.title}.", "Check the path and --head.")
        return files

    def _interpreter(self, checkout: Config, variant: Variant) -> tuple[str, list[Path]]:
        """The Python, and any directory that adds the compiler to it."""
        config, locked = self._config, xla_gpu.with_locked_python(checkout)
        is_named, requirements = variant.python or config.settings.python, []
        if not checkout.project.toolchain.python_versions:  # Else its lock files have them.
            requirements = list(config.project.bench.requirements)
        if not (is_named or variant.jax):
            version = choose_version(locked)
            if not requirements:
                python = choose_python(locked, None, None)
                return python, [xla_gpu.install_compiler(locked, version)]
            variant = variant._replace(jax=xla_gpu.locked_jaxlib(locked, version))
        requirements += ["absl-py", *xla_gpu.compiler_requirements(config, variant.jax or "")]
        cpu = Accelerator.SIMULATED  # The CUDA extra would add gigabytes of runtime libraries.
        return find_interpreter(config, locked, variant, cpu, requirements, inherit=True), []

    def _files_of_targets(
        self,
        side: str,
        config: Config,
        variant: Variant,
        labels: Sequence[ProgramSource],
        is_copy: bool,
    ) -> list[ProgramFile]:
        check_variant_for_targets(variant)
        config, files = with_python_version(config), []
        flags = [*project_flags(config, None), *self._request.bazel_flags]
        with building(config, None, flags, self._log(f"{side} bazel")) as builder:
            try:
                for source in labels:
                    script = self._scratch / digest(side, source.title)
                    end = builder.attempt("run", [f"--script_path={script}"], [_compiler(source)])
                    if not any(map(is_absent, end.errors)):
                        if error := failure(end):
                            raise error
                        files += _listed_files(source, script, config)
                    elif side == "head":
                        problem = f"{source.title} is not a compile_test."
                        raise UsageError(problem, "Name each one in full, as //package:name.")
            finally:
                if is_copy:
                    builder.shut_down()
        return files

    def _log(self, title: str) -> Path:
        return self._results.claim(self._results.new_log_name(title))


def _compiler(source: ProgramSource) -> str:
    """The program that the `compile_test` macro declares beside its test."""
    label = source.title
    return f"{label}.compiler" if ":" in label else f"{label}:{label.rpartition('/')[2]}.compiler"


def _listed_files(source: ProgramSource, script: Path, config: Config) -> list[ProgramFile]:
    listing = capture([script, "list"], config.environment, _LISTING_SECONDS)
    if not listing.ok:
        raise BuildError(f"{source.title} does not start: {listing.explain()}", "Correct that.")
    paths = json.loads(listing.stdout.splitlines()[-1])
    command = [str(script), "work"]
    return [
        ProgramFile(source, f"{name}::", Path(path), command, config.environment, config.root)
        for name, path in paths.items()
    ]
