"""The device that the checks use, and the environment in which they run."""

import os
import shutil
import sys
from typing import NamedTuple

from hardware.commands import program
from hardware.layout import ROOT
from jaxci.errors import MachineError

CUDA_ORDER = [sys.executable, "-I", "-S", ROOT / "jaxci/standalone/cuda_order.py"]
# The checks are about jaxci's and JAX's defaults. XLA_FLAGS stays, as it may say where CUDA is.
_DROPPED = ("JAXCI_", "GITHUB_", "GIT_", "JAX_", "XLA_PYTHON_CLIENT_", "XLA_CLIENT_")


class Device(NamedTuple):
    is_gpu: bool  # Only if JAX, without jaxci, has computed on it through CUDA.
    id: str
    name: str
    memory: int  # MiB
    default_lease: int  # MiB
    capability: str
    driver: str = ""

    @property
    def backend(self):
        return "cuda" if self.is_gpu else "cpu"

    def share(self, percent):
        return self.memory * percent // 100

    def variables(self):
        if self.is_gpu:
            return {"CUDA_VISIBLE_DEVICES": self.id}
        return {
            "CUDA_VISIBLE_DEVICES": "",
            "JAXCI_ACCELERATOR": "simulated",
            "JAXCI_ACCELERATOR_COUNT": 1,
            "JAXCI_ASSUMED_GPU_MEMORY": f"{self.memory}MiB",
            "JAXCI_GPU_MEMORY_PER_TEST": f"{self.default_lease}MiB",
        }

    def memory_query(self):
        return _query(self.id, "memory.used")


# Its memory is the host's, so it is small. The kernels are compiled for an H100.
SIMULATED = Device(False, "sim-0", "simulated", 1024, 64, "9.0")


def base_environment(bundle, scratch):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_DROPPED)}
    # A copy, since a transfer may have lost the bundle's file modes.
    git = shutil.copytree(bundle / "git", scratch / "git") / "bin/git"
    git.chmod(0o755)
    cuda = environment.get("CUDA_HOME") or "/usr/local/cuda"
    packages = [str(bundle / "site"), environment.get("PYTHONPATH")]
    return environment | {
        "PATH": f"{git.parent}:{environment.get('PATH', os.defpath)}:{cuda}/bin",
        "PYTHONPATH": ":".join(filter(None, packages)),
        # An image may hold JAX without bytecode, which would cost each start several seconds.
        "PYTHONPYCACHEPREFIX": scratch / "bytecode",
        "PYTHONDONTWRITEBYTECODE": None,
        "JAXCI_PYTHON": sys.executable,
        "JAXCI_CACHE_DIR": scratch / "cache",
        "XDG_STATE_HOME": scratch / "state",
    }


def _query(id, fields):
    return ["nvidia-smi", f"--id={id}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


def _describe_jax(run, platform, **variables):
    started = run(program("where.py"), None, JAX_PLATFORMS=platform, **variables)
    if started.status:
        advice = "Its output is in the report. Run this with a Python whose JAX can."
        raise MachineError(f"JAX cannot compute on {platform} in {sys.executable}.", advice)
    return started.answer()


def find_simulated(run):
    """Returns the device, and what JAX says of itself."""
    return SIMULATED, _describe_jax(run, "cpu", CUDA_VISIBLE_DEVICES="")


def find_gpu(run):
    """Returns the first GPU that this process may use, and what JAX says of itself."""
    if not shutil.which("nvidia-smi", path=run.environment["PATH"]):
        raise MachineError("There is no nvidia-smi.", "Use a machine with a GPU, or --rehearse.")
    # The driver knows best which card an inherited CUDA_VISIBLE_DEVICES means.
    listed = run(CUDA_ORDER, None).stdout.split()
    first = listed[0] if listed else run.environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    row = run(_query(first, "uuid,memory.total,memory.used,compute_cap,driver_version,name"), None)
    cells = [cell.strip() for cell in row.stdout.split(",", 5)]
    if row.status or len(cells) != 6 or not (cells[1].isdigit() and cells[2].isdigit()):
        advice = "Make a whole card visible, with memory of its own."
        raise MachineError(f"nvidia-smi does not give the memory of GPU {first!r}.", advice)
    id, total, used, capability, driver, name = cells
    if int(used) > int(total) // 10:
        advice = "The checks fill the card, so use an idle one."
        raise MachineError(f"Other processes hold {used} MiB of {id}.", advice)
    jax = _describe_jax(run, "cuda", CUDA_VISIBLE_DEVICES=id, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if jax["platform"] != "gpu":
        raise MachineError(f"JAX's cuda backend is a {jax['platform']}.", "Use a real GPU.")
    return Device(True, id, name, int(total), 2048, capability, driver), jax
