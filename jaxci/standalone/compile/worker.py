"""Compiles one file's programs for one target, in the tested interpreter, and reports each."""

import faulthandler
import json
import os
import platform
import re
import resource
import signal
import sys
import time
import traceback
import unittest
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import linux
from ..worker.loaded_files import file_of, mapped_libraries
from .driver import LOG, Message, State, is_users, read_task
from .targets import Target, without_field

# With a GPU present XLA would autotune, and sorting through CUB needs one to size its scratch.
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False}
# All are set, since XLA_FLAGS may ask for another kind of dump.
_DUMPING = {
    "xla_dump_emitter_re": "ptx",
    "xla_dump_hlo_as_text": True,
    "xla_dump_hlo_module_re": ".*",
}
# How JAX and XLA say that they need to ask a device, or cuDNN, which needs a device.
_NEEDS_DEVICE = ("cuDNN not found", "stream_exec_ != nullptr", "requires a GPU PjRt")
_SPEC_ERROR = re.compile(r"Error parsing text-format \S+ (.*)")
_MAX_TEXT = 8000


def main(task_file: str, descriptor: str, default_budget: "int | None" = None) -> None:
    linux.signal_when_parent_ends(signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    os.set_inheritable(int(descriptor), False)
    with open(int(descriptor), "w", buffering=1) as channel:
        _serve(Path(task_file), default_budget, lambda m: print(json.dumps(m), file=channel))
    os._exit(0)  # A thread that the file started must not keep the job waiting.


def _serve(task_file: Path, default_budget: "int | None", send: Callable[[Message], None]) -> None:
    task = read_task(task_file)
    try:
        software = _start_compiler(task.target, task_file.parent / LOG)
    except Exception as error:
        traceback.print_exc()
        send({"unusable": f"{type(error).__name__}: {error}"[:_MAX_TEXT]})
        return
    send({"software": software})
    from .programs import programs_of

    try:
        programs = programs_of(Path(task.path), task.title)
    except BaseException as error:
        send(_failure(error) | _loaded())
        return
    send({"programs": list(programs)} | _loaded())
    for number, (name, program) in enumerate(programs.items()):
        if task.wants(name):
            (dump := task_file.parent / str(number)).mkdir()
            _log_to(dump / LOG)
            budget = program.budget or default_budget
            send({"budget": budget} | _compile(program, task.target, dump) | _loaded())


def _start_compiler(target: Target, log: Path) -> dict[str, str]:
    """Compiles a trivial program too, so that no program is blamed for a broken installation."""
    import jax
    import jaxlib

    ignored = _install_backend(target, log)
    jax.jit(jax.numpy.tan).lower(jax.ShapeDtypeStruct((2,), "float32")).compile(_OPTIONS)
    versions = {"python": platform.python_version(), "jax": jax.__version__}
    versions["jaxlib"] = jaxlib.__version__
    for name in ("jax-cuda12-pjrt", "jax-cuda13-pjrt"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions | ({f"{target.name} without": " ".join(ignored)} if ignored else {})


def _install_backend(target: Target, log: Path) -> list[str]:
    """Makes the target JAX's backend. Returns the spec's fields that this XLA does not know."""
    from . import offline_backend

    ignored: list[str] = []
    while True:
        try:
            offline_backend.install(target)
            return ignored
        except RuntimeError as error:  # Only the log says what is wrong.
            reason = "".join(_SPEC_ERROR.findall(log.read_text(errors="replace"))[-1:])
            unknown = re.search(r'has no field named "(\w+)"', reason)
            if not unknown or unknown[1] in ignored:
                raise RuntimeError(f"{error} {reason}") from None
            ignored.append(unknown[1])
            target = target._replace(spec=without_field(target.spec, unknown[1]))


def _log_to(path: Path) -> None:
    sys.stdout.flush()
    with path.open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _compile(program: Any, target: Target, dump: Path) -> Message:
    import jax

    from .figures import NotForGpu, figures_of

    try:
        compile_with = program.lower()
        jax.config.update("jax_enable_compilation_cache", False)  # A hit would compile nothing.
        started = time.perf_counter()
        executable = compile_with({**_OPTIONS, **_DUMPING, "xla_dump_to": str(dump)})
        seconds = time.perf_counter() - started
    except BaseException as error:
        return _failure(error)
    try:
        figures = figures_of(executable, dump)
    except NotForGpu:
        advice = "Shard its arguments over jax.devices(), and do not compile it yourself."
        return {"state": State.FAILED, "message": f"It was not compiled for the GPU. {advice}"}
    figures["compile_seconds"] = seconds
    if any(name.startswith("__cudnn$fmha") for name in figures["library_calls"]):
        # Without a device, XLA leaves out the step that checks it and sizes its workspace.
        message = "cuDNN builds its attention kernels only on a GPU."
        return {"state": State.NEEDS_GPU, "message": message, "figures": figures}
    return {"state": State.COMPILED, "message": f"compiled for {target.label}", "figures": figures}


def _failure(error: BaseException) -> Message:
    from .offline_backend import tried_to_run
    from .programs import BadProgram

    if isinstance(error, BadProgram):
        return {"state": State.FAILED, "message": str(error)}
    if isinstance(error, unittest.SkipTest):
        return {"state": State.SKIPPED, "message": str(error)[:_MAX_TEXT]}
    traceback.print_exception(error)
    message = f"{type(error).__name__}: {error}"[:_MAX_TEXT]
    if tried_to_run(error):
        message = "It puts a real array on the GPU. Describe that with jax.ShapeDtypeStruct."
    elif any(text in message for text in _NEEDS_DEVICE):
        said = message.partition("\n")[0]
        return {"state": State.NEEDS_GPU, "message": f"Compiling it takes a real GPU ({said})."}
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    detail = "".join([*traceback.format_list(frames), message])[-_MAX_TEXT:]
    return {"state": State.FAILED, "message": message, "detail": detail}


_reported = {""}


def _loaded() -> Message:
    """The modules and libraries since the last report, by which a comparison checks its sides."""
    files = {name: file_of(module) for name, module in list(sys.modules.items())}
    own = __name__.partition(".")[0]
    modules = {n: f for n, f in files.items() if f not in _reported and not n.startswith(own)}
    libraries = mapped_libraries() - _reported
    _reported.update(modules.values(), libraries)
    return {"modules": modules, "libraries": sorted(libraries)}
