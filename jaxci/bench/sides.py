"""The two sides of a comparison: what each is, and its programs in a tree of its own."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.bazel.flags import shown
from jaxci.bench.imports import ImportCheck, with_python_path
from jaxci.bench.program import Program
from jaxci.bench.programs import BuiltPrograms, build_programs, file_program, split_arguments
from jaxci.bench.session import Bench, title_of
from jaxci.config.load import Config, load_config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import notify
from jaxci.host.worktree import Repository
from jaxci.results.directory import ResultsDirectory
from jaxci.toolchain.interpreter import choose_python, python_with_jax

NAMES = ("base", "head")


class Asked(NamedTuple):
    revision: str | None = None
    environment: Mapping[str, str] = {}
    jax: str | None = None
    xla: str | None = None
    python: str | None = None


class Spec(NamedTuple):
    commit: str
    changes: tuple[str, ...]  # The work tree's uncommitted files, if this side has them.
    asked: Asked

    def settings(self) -> dict[str, str]:
        variables = shown([f"{name}={value}" for name, value in self.asked.environment.items()])
        return {"with": " ".join(variables)} if variables else {}

    def describe(self) -> str:
        named = {"jax": self.asked.jax, "XLA": self.asked.xla, "Python": self.asked.python}
        parts = [f"{self.commit}{' with uncommitted changes' if self.changes else ''}"]
        return ", ".join([*parts, *(f"{k} {v}" for k, v in (named | self.settings()).items() if v)])


class Sides:
    def __init__(
        self, config: Config, base: Asked, head: Asked, results: Path, same_code: bool
    ) -> None:
        """With `same_code`, or if the sides differ otherwise, the base defaults to the head."""
        self._config = config
        self.repository = repository = Repository(config.root, config.environment)
        ours = [
            *ResultsDirectory(results.resolve()).files(),
            config.root / "test-artifacts",
            config.settings.cache_dir,
        ]
        changes = () if head.revision else tuple(repository.changes(ours))
        second = Spec(
            repository.commit(head.revision or "HEAD"), changes, head._replace(revision=None)
        )
        first = second._replace(asked=base._replace(revision=None))
        if base.revision:
            first = Spec(repository.commit(base.revision), (), first.asked)
        elif first == second and not same_code:
            first = Spec(repository.merge_base(second.commit), (), first.asked)
        self.specs = dict(zip(NAMES, (first, second), strict=True))
        self.home = Cache(config.settings.cache_dir.resolve()).directory(
            f"bench/{digest(str(config.root))}"
        )
        self.checks: dict[str, ImportCheck] = {}

    @property
    def identical(self) -> bool:
        return self.specs["base"] == self.specs["head"]

    def check_out(self) -> None:
        for name, spec in self.specs.items():
            self.repository.copy_to(self.home / name, spec.commit, spec.changes)

    def programs(self, name: str, bench: Bench) -> BuiltPrograms:
        config, spec, request = self._config_of(name), self.specs[name], bench.request
        patterns, files = split_arguments(self._config, request.targets)
        _refuse_without_effect(spec.asked, bool(patterns), files)
        others = [self.repository.top, *(self.home / other for other in NAMES if other != name)]
        check = self.checks[name] = ImportCheck(name, self.home / name, others)
        built = BuiltPrograms({}, [], {})
        if patterns:
            notify(f"building the {name} side")
            log = bench.log_of(f"{name} bazel")
            built = build_programs(
                config, patterns, request.flags, bench.inventory, log, bench.scratch, True
            )
        for path in files:
            if program := self._file_program(path, name, config, bench):
                built.programs[program.title] = program._replace(check_imports=check)
        return built

    def _config_of(self, name: str) -> Config:
        asked, tree = self.specs[name].asked, self.home / name
        root = tree / self._config.root.relative_to(self.repository.top)
        cwd = tree / self._config.cwd.resolve().relative_to(self.repository.top)
        root.mkdir(parents=True, exist_ok=True)
        environment = {**self._config.environment, **asked.environment}
        environment |= {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": f"{tree}.output"}
        environment |= {"JAXCI_XLA_COMMIT": asked.xla} if asked.xla else {}
        config = load_config(environment, cwd if cwd.is_dir() else root)
        # Which benchmarks there are and how to import them is the present tree's to say.
        project = msgspec.structs.replace(config.project, bench=self._config.project.bench)
        return config._replace(project=project)

    def _file_program(self, path: Path, name: str, config: Config, bench: Bench) -> Program | None:
        title, real = title_of(path, self._config.root), path.parent.resolve() / path.name
        if real.is_relative_to(self.repository.top):
            copies = {n: self.home / n / real.relative_to(self.repository.top) for n in NAMES}
            if any(copy.exists() for copy in copies.values()):
                path = copies[name]
                if not path.exists():
                    return None
            elif path.is_file():  # Beside it are the user's modules, which would be imported.
                path = Path(shutil.copy2(path, bench.scratch))
        base, head = self.specs.values()
        if not (path.suffix == ".py" or path.is_relative_to(self.home) or base[:2] == head[:2]):
            raise UsageError(
                f"{title} is built already, so both sides would run the same code.",
                "Name its Bazel target, or use `jaxci bench run` and `compare`.",
            )
        python = self._python(name, bench) if path.suffix == ".py" else ""
        return with_python_path(file_program(path, title, python, config), config)

    def _python(self, name: str, bench: Bench) -> str:
        asked, accelerator = self.specs[name].asked, bench.inventory.accelerator
        named = asked.python or bench.request.python or self._config.settings.python
        python = choose_python(self._config if named else self._config_of(name), named, accelerator)
        return (
            python_with_jax(self._config, python, asked.jax, accelerator) if asked.jax else python
        )


def _refuse_without_effect(asked: Asked, has_targets: bool, files: list[Path]) -> None:
    if asked.xla and files:
        raise UsageError(
            f"{os.path.basename(files[0])} is no Bazel target, so another XLA would not reach it.",
            "Name Bazel targets, or compare two jax versions or interpreters.",
        )
    if (asked.jax or asked.python) and has_targets:
        raise UsageError(
            "A Bazel target brings its own Python and jax, so another would not reach it.",
            "Name Python files, or compare two commits whose lock files differ.",
        )
