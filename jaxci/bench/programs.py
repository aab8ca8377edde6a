"""Turns targets and files into programs that can be started."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel import events as bep
from jaxci.bench.program import Program
from jaxci.config.load import Config
from jaxci.devices.needs import need_of
from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.model import Inventory, Need
from jaxci.workspace.building import Builder, building, failure
from jaxci.workspace.flags import project_flags, with_python_version

_WILDCARDS = ("...", ":all", ":*", ":all-targets")


class BuiltPrograms(NamedTuple):
    programs: dict[str, Program]
    needs: list[Need]
    software: dict[str, str]


def split_arguments(config: Config, arguments: Sequence[str]) -> tuple[list[str], list[Path]]:
    """Bazel's patterns, and files. With no argument, those of jaxci.toml."""
    base = Path.cwd() if arguments else config.root
    patterns, files = [], []
    for word in arguments or config.project.bench.targets:
        if (
            word.startswith(("//", "@", ":"))
            or word.endswith(_WILDCARDS)
            or (":" in word and not (base / word).exists())
        ):
            patterns.append(word)
        else:
            files.append(Path(os.path.abspath(base / word)))
    if files and config.settings.names_xla:
        raise UsageError(
            f"A JAXCI_ variable names an XLA, which would not reach the file {files[0].name}.",
            "Unset it, or name Bazel targets.",
        )
    return patterns, files


def file_program(path: Path, title: str, python: str, config: Config) -> Program:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.", "Name a file, or a Bazel target as //a:b.")
    command = [python, str(path)] if path.suffix == ".py" else [str(path)]
    return Program(title, command, config.root, config.environment)


def build_programs(
    config: Config,
    patterns: Sequence[str],
    flags: Sequence[str],
    inventory: Inventory,
    log: Path,
    scripts: Path,
    is_copy: bool = False,
) -> BuiltPrograms:
    """In a copy of the repository, a target that does not exist is no error: it may be new."""
    config = with_python_version(config)
    all_flags = [
        "--compilation_mode=opt",
        *project_flags(config, inventory.accelerator, inventory),
        *flags,
    ]
    with building(config, inventory.accelerator, all_flags, log) as builder:
        try:
            tags = _find(builder, patterns, is_copy)
            programs = {label: _build(builder, label, scripts) for label in sorted(tags)}
        finally:
            if is_copy:  # Two idle servers would take memory, and time from the benchmarks.
                builder.shut_down()
    return BuiltPrograms(
        programs, [need_of(k, v, config.project) for k, v in tags.items()], builder.software
    )


def _find(builder: Builder, patterns: Sequence[str], may_lack: bool) -> dict[str, list[str]]:
    """A wildcard takes the targets that have the tag, and a label takes its own."""
    tags: dict[str, list[str]] = {}

    def on_event(event: bep.BuildEvent) -> None:
        if isinstance(event, bep.TestFound | bep.TargetFound):
            tags[event.label] = event.tags
        elif isinstance(event, bep.Incompatible):
            tags.pop(event.label, None)

    for pattern in patterns:
        tag = builder.config.project.bench.tag if pattern.endswith(_WILDCARDS) else ""
        end = builder.attempt(
            "build", ["--nobuild", f"--build_tag_filters={tag}"], [pattern], on_event
        )
        absent = any(error.startswith("Skipping") and _is_absent(error) for error in end.errors)
        if (error := failure(end)) and not (may_lack and absent):
            raise error
    return tags


def _is_absent(error: str) -> bool:
    return any(
        s in error for s in ("no such target '//", "no such package '", "no targets found")
    ) and ("no such package '@" not in error)


def _build(builder: Builder, label: str, scripts: Path) -> Program:
    config = builder.config
    script = scripts / digest(str(config.root), label)
    if error := failure(builder.attempt("run", [f"--script_path={script}"], [label])):
        raise error
    return Program(label, [str(script)], config.root, config.environment)
