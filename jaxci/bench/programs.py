"""Turns targets and files into programs that can be started."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel import events as bep
from jaxci.bench.formats import (
    MODULE_SUFFIXES,
    command_for,
    need_of_module,
    needs_python,
)
from jaxci.bench.program import Program
from jaxci.bench.request import WILDCARDS, is_bazel_pattern
from jaxci.bench.session import BenchSession
from jaxci.config.load import Config
from jaxci.devices.needs import need_of
from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.job.user_files import MAX_MODULE_BYTES, environment_for_files, titles_of
from jaxci.job.variant import find_interpreter
from jaxci.model import Need
from jaxci.results.envelope import Variant
from jaxci.text import read_text
from jaxci.workspace.building import Builder, building, failure, is_absent
from jaxci.workspace.flags import project_flags, with_python_version


class BuiltPrograms(NamedTuple):
    programs: dict[str, Program]
    needs: list[Need]
    software: dict[str, str]
    absent: Sequence[str] = ()  # The patterns that do not exist on this side.


def work_tree_programs(session: BenchSession) -> BuiltPrograms:
    config, variant = session.config, Variant(python=session.request.python)
    patterns, files = split_targets(config, session.request.targets)
    built = build_targets(session, config, patterns, "bazel")
    for path, title in titles_of(files, config.root).items():
        python = None
        if needs_python(path):
            python = find_interpreter(config, config, variant, session.inventory.accelerator)
        built.programs[title] = program = file_program(path, title, python, config)
        if python and program.source:
            built.needs.append(need_of_module(path, title, python, program.environment))
    return built


def split_targets(config: Config, targets: Sequence[str]) -> tuple[list[str], list[Path]]:
    """Separates Bazel patterns from files. Without targets, it takes those of jaxci.toml."""
    directory = config.cwd if targets else config.root
    patterns, files = [], []
    for target in targets or config.project.bench.targets:
        if is_bazel_pattern(target, directory):
            patterns.append(target)
        else:
            files.append(Path(os.path.normpath(directory / target)))
    if files and config.settings.names_xla:
        raise UsageError(
            f"A JAXCI_ variable names an XLA, which would not reach the file {files[0].name}.",
            "Unset it, or name Bazel targets.",
        )
    return patterns, files


def file_program(path: Path, title: str, python: str | None, config: Config) -> Program:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.", "Name a file, or a Bazel target as //a:b.")
    environment = environment_for_files(config)
    source = digest(read_text(path, MAX_MODULE_BYTES)) if path.suffix in MODULE_SUFFIXES else ""
    return Program(title, command_for(path, title, python), config.root, environment, source=source)


def build_targets(
    session: BenchSession,
    config: Config,
    patterns: Sequence[str],
    log_title: str,
    is_copy: bool = False,
) -> BuiltPrograms:
    """Builds Bazel targets. In a side's copy a missing one is not an error, since it may be new."""
    if not patterns:
        return BuiltPrograms({}, [], {})
    config, inventory = with_python_version(config), session.inventory
    flags = [
        "--compilation_mode=opt",
        *project_flags(config, inventory.accelerator, inventory),
        *session.request.bazel_flags,
    ]
    with building(config, inventory.accelerator, flags, session.log_of(log_title)) as builder:
        try:
            tags, absent = _find(builder, patterns, is_copy)
            programs = {label: _build(builder, label, session.scratch) for label in sorted(tags)}
        finally:
            if is_copy:  # Two idle servers would take memory, and time from the benchmarks.
                builder.shut_down()
    needs = [need_of(label, own, config.project) for label, own in tags.items()]
    return BuiltPrograms(programs, needs, builder.software, absent)


def _find(
    builder: Builder, patterns: Sequence[str], may_lack: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The tags of each matching target, and the patterns that do not exist.

    A wildcard matches only the targets with `bench.tag`.
    """
    tags: dict[str, list[str]] = {}
    absent = []

    def on_event(event: bep.BuildEvent) -> None:
        if isinstance(event, bep.TestFound | bep.TargetFound):
            tags[event.label] = event.tags
        elif isinstance(event, bep.Incompatible):
            tags.pop(event.label, None)

    for pattern in patterns:
        tag = builder.config.project.bench.tag if pattern.endswith(WILDCARDS) else ""
        end = builder.attempt(
            "build", ["--nobuild", f"--build_tag_filters={tag}"], [pattern], on_event
        )
        if may_lack and any(e.startswith("Skipping") and is_absent(e) for e in end.errors):
            absent.append(pattern)
        elif error := failure(end):
            raise error
    return tags, absent


def _build(builder: Builder, label: str, scripts: Path) -> Program:
    config = builder.config
    script = scripts / digest(str(config.root), label)
    if error := failure(builder.attempt("run", [f"--script_path={script}"], [label])):
        raise error
    has_filter = b"--benchmark_filter" in script.read_bytes()
    return Program(label, [str(script)], config.root, config.environment, has_filter=has_filter)
