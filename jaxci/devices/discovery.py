"""Which accelerator to use, and which of its devices."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices import nvidia, rocm, tpu
from jaxci.errors import MachineError, UsageError
from jaxci.host.process import Environment
from jaxci.model import Accelerator, Device, Inventory

_SIMULATED_COUNT = 4
_MAX_SIMULATED = 256


class Vendor(Protocol):
    def is_installed(self, environment: Environment) -> bool: ...

    def discover(self, environment: Environment, timeout: float) -> Inventory: ...

    def fault(self, device: Device, environment: Environment, timeout: float) -> str | None:
        """What is wrong with a device, or None if it looks healthy."""


VENDORS: dict[Accelerator, Vendor] = {
    Accelerator.CUDA: nvidia,
    Accelerator.ROCM: rocm,
    Accelerator.TPU: tpu,
}


def choose_accelerator(config: Config) -> Accelerator | None:
    """The one that was named, else the first whose driver is installed."""
    installed = (
        kind for kind, vendor in VENDORS.items() if vendor.is_installed(config.environment)
    )
    return config.settings.accelerator or next(installed, None)


def discover(config: Config) -> Inventory:
    accelerator, count = choose_accelerator(config), config.settings.accelerator_count
    if accelerator is None and not config.project.devices.allow_simulated:
        raise MachineError(
            "No accelerator driver is installed: found no nvidia-smi, rocm-smi or TPU.",
            "To run on the CPU, set JAXCI_ACCELERATOR=simulated, or put "
            "`allow_simulated = true` under [devices] in jaxci.toml.",
        )
    if accelerator in (None, Accelerator.SIMULATED):
        if count and count > _MAX_SIMULATED:
            raise UsageError(
                f"JAXCI_ACCELERATOR_COUNT={count} is too many simulated devices.",
                f"Use at most {_MAX_SIMULATED}.",
            )
        return simulated([f"sim-{index}" for index in range(count or _SIMULATED_COUNT)])
    inventory = VENDORS[accelerator].discover(config.environment, config.settings.device_timeout)
    return _first(inventory, count)


def assume_devices(config: Config) -> Inventory | None:
    """For a plan alone, on a machine that has no driver for the accelerator that was named."""
    kind = config.settings.accelerator
    if kind not in VENDORS or VENDORS[kind].is_installed(config.environment):
        return None
    numbers = range(config.settings.accelerator_count or 2)
    return Inventory(kind, tuple(Device(f"assumed-{n}", str(n), "assumed device") for n in numbers))


def simulated(ids: Sequence[str]) -> Inventory:
    return Inventory(Accelerator.SIMULATED, tuple(Device(id, id, "simulated") for id in ids))


def _first(inventory: Inventory, count: int | None) -> Inventory:
    found = len(inventory.devices)
    if not found:
        raise MachineError(
            f"No {inventory.accelerator} device is visible"
            + "".join(f": {notice}" for notice in inventory.notices[-1:])
            + ".",
            "Make one visible, or set JAXCI_ACCELERATOR=simulated to run on the CPU.",
        )
    if count and count > found:
        raise MachineError(
            f"JAXCI_ACCELERATOR_COUNT is {count}, but there is only {inventory.describe()}.",
            "Look for the missing devices with `jaxci doctor`, or lower the count.",
        )
    return replace(inventory, devices=inventory.devices[:count])
