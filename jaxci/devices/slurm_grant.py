"""Keeps a process inside a Slurm job to the GPUs that Slurm granted it.

A cluster either hides the other GPUs with a cgroup, and then every job counts its own from 0, or
it shows all of them and trusts the job to obey a variable.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.vendor import Vendor
from jaxci.errors import MachineError
from jaxci.host.process import Environment, capture
from jaxci.model import Inventory


def slurm_node(environment: Environment) -> str:
    """The node's name. Empty outside a job, and in `salloc`'s shell on the login node."""
    return environment.get("SLURMD_NODENAME", "")


def granted_gpus(environment: Environment) -> list[str]:
    """The numbers that the job's GPUs have on the node, which may differ inside the job."""
    listed = environment.get("SLURM_STEP_GPUS") or environment.get("SLURM_JOB_GPUS", "")
    is_known = slurm_node(environment) and re.fullmatch(r"[0-9]+(,[0-9]+)*", listed)
    return listed.split(",") if is_known else []


def numbers_on_node(listed: Sequence[str], environment: Environment) -> dict[str, str]:
    """If a tool lists only the granted cards, counted from 0: each one's number on the node."""
    granted = granted_gpus(environment)
    is_renumbered = list(listed) == [str(number) for number in range(len(granted))]
    # Slurm's own list has the node's numbers, unless a cgroup hides the other cards.
    sees_all = environment.get("CUDA_VISIBLE_DEVICES") == ",".join(granted)
    return dict(zip(listed, granted, strict=True)) if is_renumbered and not sees_all else {}


def discover_granted(config: Config, vendor: Vendor) -> Inventory:
    """The vendor's devices, less those that Slurm keeps for other jobs."""
    environment, inventory = config.environment, vendor.discover(config)
    if not slurm_node(environment) or not vendor.hidden_by or vendor.hidden_by in environment:
        return inventory
    if not (granted := granted_gpus(environment)):
        _require_unmanaged(config)
        return inventory
    selectors = [device.selector for device in inventory.devices]
    if all(selector.isdigit() for selector in selectors):
        if numbers_on_node(selectors, environment):
            return inventory
        own = tuple(device for device in inventory.devices if device.selector in granted)
    elif len(selectors) + len(inventory.lost) <= len(granted):
        return inventory
    elif inventory.lost:  # The places in the list no longer are the node's numbers.
        raise MachineError(f"{inventory.lost[0]}.", "Have the node repaired.")
    else:
        own = tuple(device for n, device in enumerate(inventory.devices) if str(n) in granted)
    missing = [f"one of the GPUs that Slurm granted ({','.join(granted)}) is not listed"]
    return replace(inventory, devices=own, lost=tuple(missing if len(own) < len(granted) else ()))


def _require_unmanaged(config: Config) -> None:
    """Refuses a job that was granted no GPU on a node whose GPUs Slurm manages."""
    environment = config.environment
    if environment.get("SLURM_GPUS_ON_NODE", "0") != "0" or "SLURM_SHARDS_ON_NODE" in environment:
        return
    command = ["sinfo", "--noheader", "--all", f"--nodes={slurm_node(environment)}", "--format=%G"]
    if re.search(r"\bgpu:", capture(command, environment, config.settings.device_timeout).stdout):
        raise MachineError(
            f"Slurm granted this job none of the GPUs of {slurm_node(environment)}.",
            "Ask for some, as with --gpus-per-node=1 in JAXCI_SLURM_ARGS or to srun. To run on "
            "the CPU, set JAXCI_ACCELERATOR=simulated.",
        )
