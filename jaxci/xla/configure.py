"""Running XLA's configure.py without touching its tree, and checking that the machine can build."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxci.errors import MachineError, UsageError
from jaxci.host.files import write_atomically
from jaxci.host.machine import Machine
from jaxci.host.process import Environment, capture

RC_NAME = "xla_configure.bazelrc"
_SECONDS = 300


def configure(tree: Path, arguments: Sequence[str], environment: Environment, scratch: Path) -> str:
    """The rc file that it writes. That goes beside the script, so a copy of the script is run."""
    if not (tree / "configure.py").is_file():
        raise UsageError(f"{tree} has no configure.py.", "Name the root of a whole XLA tree.")
    write_atomically(scratch / "configure.py", (tree / "configure.py").read_bytes())
    command = [sys.executable, "-I", "-B", str(scratch / "configure.py"), *arguments]
    result = capture(command, environment, _SECONDS, scratch)
    if not result.ok or not (scratch / RC_NAME).is_file():
        said = result.stderr.strip().splitlines()[-1:] or [f"it wrote no {RC_NAME}"]
        raise UsageError(
            f"XLA's configure.py failed: {said[0]}",
            "Correct its arguments, which --configure adds to.",
        )
    return (scratch / RC_NAME).read_text()


def require_room(output_base: Path, machine: Machine, disk: int, memory: int) -> None:
    """Sizes are in MiB."""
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
