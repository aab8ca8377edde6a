"""What `jaxci compile` is asked to do, and which programs its arguments select."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.job.user_files import MAX_MODULE_BYTES, titles_of
from jaxci.results.envelope import Variant
from jaxci.standalone.compile import driver, targets
from jaxci.standalone.compile.targets import Target

THRESHOLD = 0.02


class CompileRequest(NamedTuple):
    """The options of `jaxci compile`. Relative paths are relative to `Config.started_in`."""

    sources: Sequence[str]  # Files and labels, each with an optional ::NAME or ::NAME[GPU].
    gpus: str  # As --for takes them.
    head: Variant = Variant()
    base: Variant | None = None  # With one, the two are compared.
    memory_budget: int | None = None  # MiB
    threshold: float = THRESHOLD
    timeout: float = driver.TIMEOUT
    jobs: int | None = None
    bazel_flags: Sequence[str] = ()
    results_dir: Path | None = None


class ProgramSource(NamedTuple):
    """A file, or the label of a `compile_test`."""

    title: str
    path: Path | None
    selectors: Sequence[str]  # What follows its `::` in each argument. An empty one selects all.

    def names_for(self, target: Target) -> list[str]:
        """The names of the programs selected for this GPU. An empty list selects all.

        A name that ends in another GPU keeps that suffix, and so matches no program.
        """
        suffix = f"[{target.key}]"
        return [] if "" in self.selectors else [s.removesuffix(suffix) for s in self.selectors]


def targets_of(config: Config, request: CompileRequest) -> list[Target]:
    try:
        return targets.parse_targets(request.gpus, config.started_in)
    except targets.BadTarget as error:
        raise UsageError(*error.args) from None


def sources_of(config: Config, request: CompileRequest) -> list[ProgramSource]:
    if not request.sources:
        raise UsageError("No file is named.", "Name .py, .hlo or .mlir files, or a compile_test.")
    labels: dict[str, list[str]] = {}
    files: dict[Path, list[str]] = {}
    for argument in request.sources:
        name, _, selector = argument.partition("::")
        if name.startswith(("//", "@")) and not os.path.exists(name):
            labels.setdefault(name, []).append(selector)
        else:
            files.setdefault(_checked(config.started_in / name, request), []).append(selector)
    if request.bazel_flags and not labels:
        raise UsageError(
            "The flags after `--` are for Bazel, and no target is named.", "Drop them."
        )
    titles = titles_of(list(files), config.root)
    sources = [ProgramSource(titles[path], path, selectors) for path, selectors in files.items()]
    return [
        *sources,
        *(ProgramSource(label, None, selectors) for label, selectors in labels.items()),
    ]


def _checked(path: Path, request: CompileRequest) -> Path:
    path = Path(os.path.normpath(path))
    if path.suffix not in driver.SUFFIXES:
        raise UsageError(f"{path} is not a .py, .hlo or .mlir file.", "Name files of those kinds.")
    if not path.is_file() and not request.head.commit:
        raise UsageError(f"There is no file {path}.", "Check the path.")
    if path.is_file() and path.stat().st_size > MAX_MODULE_BYTES:
        raise UsageError(f"{path} is over 1 GiB.", "Dump it without its large constants.")
    return path
