"""Finds the programs of a Python file or a compiler module, and compiles them."""

import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ..bench.compiler_module import BadModule, CompilerModule
from . import offline_backend

MAX_PROGRAMS = 10_000
_MAX_NAME = 200
_SIZE = re.compile(r"\s*([1-9][0-9]{0,8})\s*([MG])iB\s*")

# A function from XLA's options to an executable.
Compile = Callable[[dict[str, Any]], Any]


class BadProgram(Exception):
    """A mistake in the user's file. Its message is shown without a traceback."""


class Program(NamedTuple):
    lower: Callable[[], Compile]
    budget: "int | None" = None  # Bytes.


def programs_of(path: Path, title: str) -> dict[str, Program]:
    if path.suffix != ".py":
        return {"main": Program(lambda: _read_module(path, title))}
    module = offline_backend.with_arrays_on_cpu(lambda: _import(path))
    listed, budgets = getattr(module, "PROGRAMS", None), getattr(module, "BUDGETS", {})
    if not isinstance(listed, Mapping) or not isinstance(budgets, Mapping):
        raise BadProgram(f'{title} needs a dict PROGRAMS = {{"name": (function, arguments...)}}.')
    if len(listed) > MAX_PROGRAMS:
        raise BadProgram(f"{title} has more than {MAX_PROGRAMS} programs. Split it.")
    for name in listed:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
            raise BadProgram(f"{title}: {name!r:.200} is not a name. Use one short line of text.")
    if unknown := [name for name in budgets if name not in listed]:
        raise BadProgram(f"{title}: BUDGETS has {unknown[0]!r}, which is not in PROGRAMS.")
    return {
        name: Program(functools.partial(lower, entry), _budget(budgets, name, title))
        for name, entry in listed.items()
    }


def _import(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))
    spec: Any = importlib.util.spec_from_file_location("_programs", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _budget(budgets: Mapping[str, object], name: str, title: str) -> "int | None":
    if name not in budgets:
        return None
    if not (size := _SIZE.fullmatch(str(budgets[name]))):
        raise BadProgram(
            f'{title}: the budget of {name} is not a size such as "512MiB" or "40GiB".'
        )
    return int(size[1]) << (30 if size[2] == "G" else 20)


def lower(entry: object) -> Compile:
    lowered = offline_backend.on_gpu_if_possible(lambda: _lowered(entry))
    # The client cannot load Python callbacks. The calls to them are compiled all the same.
    lowered._lowering.compile_args["host_callbacks"] = ()
    return lambda options: lowered.compile(options).runtime_executable()


def _lowered(entry: Any) -> Any:
    entry = entry() if callable(entry) else entry
    if isinstance(entry, tuple) and entry and callable(entry[0]):
        function, *arguments = entry
        entry = (function if hasattr(function, "lower") else jax.jit(function)).lower(*arguments)
    if not isinstance(entry, jax.stages.Lowered):
        raise BadProgram(
            f"Its type is {type(entry).__name__}. Give (function, arguments...), or a function "
            "without arguments that returns jax.jit(function).lower(arguments...)."
        )
    return entry


def _read_module(path: Path, title: str) -> Compile:
    try:
        module = CompilerModule(path, title)
    except BadModule as error:
        raise BadProgram(str(error)) from None
    if module.calls("CustomSPMDPartitioning"):  # XLA would abort.
        raise BadProgram(
            "It uses custom_partitioning, whose callbacks were in the process that wrote it. "
            "Name the function in a Python file instead."
        )
    devices = jax.devices()
    count = module.partitions * module.replicas or len(devices)
    if count > len(devices):
        raise BadProgram(f"It is for {count} devices. Name as many, as in h100:{count}.")

    def compile_module(options: dict[str, Any]) -> Any:
        ir_module, device_list, compile_options = module.compiler_arguments(devices[:count])
        compile_options.env_option_overrides = list(options.items())
        return devices[0].client.compile(ir_module, device_list, compile_options)

    return compile_module
