"""Running XLA's configure.py without touching its tree, and checking that the machine can build."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import MachineError, UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.host.machine import Machine
from jaxci.host.process import Environment, capture

_RC_NAME = "xla_configure.bazelrc"
_SECONDS = 300


def configure(config: Config, arguments: Sequence[str]) -> Path:
    """Runs the configure.py of `config.root`, and returns its rc file, which is in the cache."""
    tree, cache = config.root, Cache(config.settings.cache_dir)
    if (tree / _RC_NAME).exists():
        notify(f"warning: Bazel also reads {tree / _RC_NAME}, from an earlier configure.py")
    with cache.scratch() as scratch:
        text = _run_copy(tree, arguments, config.environment, scratch)
    path = rc_path(config, digest(text))
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, text)
    return path


def rc_path(config: Config, name: str) -> Path:
    return config.settings.cache_dir / "xla-configured" / f"{name}.bazelrc"


def _run_copy(tree: Path, arguments: Sequence[str], environment: Environment, scratch: Path) -> str:
    """The script writes its rc file beside itself, so a copy of it runs in `scratch`."""
    if not (tree / "configure.py").is_file():
        raise UsageError(f"{tree} has no configure.py.", "Name the root of a whole XLA tree.")
    write_atomically(scratch / "configure.py", (tree / "configure.py").read_bytes())
    command = [sys.executable, "-I", "-B", str(scratch / "configure.py"), *arguments]
    result = capture(command, environment, _SECONDS, scratch)
    if not result.ok or not (scratch / _RC_NAME).is_file():
        reason = result.stderr.strip().splitlines()[-1:] or [f"it wrote no {_RC_NAME}"]
        raise UsageError(
            f"XLA's configure.py failed: {reason[0]}",
            "Check the arguments that you gave it with --configure.",
        )
    return (scratch / _RC_NAME).read_text()


def require_room(output_base: Path, machine: Machine, disk: int, memory: int) -> None:
    """Raises unless the machine has that much free disk space and RAM, both in MiB."""
    nearest = next(folder for folder in (output_base, *output_base.parents) if folder.exists())
    if (free := shutil.disk_usage(nearest).free >> 20) < disk:
        raise MachineError(
            f"{nearest} has {free >> 10} GiB free, and building XLA needs {disk >> 10} GiB.",
            "Free some, name another disk in JAXCI_BAZEL_OUTPUT_BASE, or lower --min-disk.",
        )
    if machine.memory < memory:
        raise MachineError(
            f"This machine has {machine.memory >> 10} GiB of RAM, "
            f"and building XLA needs {memory >> 10} GiB.",
            "Use a larger one, or lower --min-memory.",
        )
