"""Chooses the accelerator, and lists the devices to use."""

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.vendors import VENDORS
from jaxci.devices.vendors.simulated import simulated as simulated
from jaxci.errors import MachineError
from jaxci.model import Accelerator, Device, Inventory


def choose_accelerator(config: Config) -> Accelerator | None:
    """JAXCI_ACCELERATOR if it is set, else the first accelerator whose driver is installed."""
    installed = (kind for kind, vendor in VENDORS.items() if vendor.is_installed(config))
    return config.settings.accelerator or next(installed, None)


def discover(config: Config) -> Inventory:
    accelerator = choose_accelerator(config)
    if accelerator is None and not config.project.devices.allow_simulated:
        *others, last = [vendor.detected_by for vendor in VENDORS.values() if vendor.detected_by]
        raise MachineError(
            f"No accelerator driver is installed: found no {', '.join(others)} or {last}.",
            "To run on the CPU, set JAXCI_ACCELERATOR=simulated, or put "
            "`allow_simulated = true` under [devices] in jaxci.toml.",
        )
    inventory = VENDORS[accelerator or Accelerator.SIMULATED].discover(config)
    return _first(inventory, config.settings.accelerator_count)


def assume_devices(config: Config) -> Inventory | None:
    """Placeholder devices for a dry run, if the named accelerator's driver is not installed."""
    kind = config.settings.accelerator
    if kind is None or kind is Accelerator.SIMULATED or VENDORS[kind].is_installed(config):
        return None
    numbers = range(config.settings.accelerator_count or 2)
    return Inventory(kind, tuple(Device(f"assumed-{n}", str(n), "assumed device") for n in numbers))


def _first(inventory: Inventory, count: int | None) -> Inventory:
    found = len(inventory.devices)
    if not found:
        reason = f": {inventory.notices[-1]}" if inventory.notices else ""
        raise MachineError(
            f"No {inventory.accelerator} device is visible{reason}.",
            "Make one visible, or set JAXCI_ACCELERATOR=simulated to run on the CPU.",
        )
    if count and count > found:
        raise MachineError(
            f"JAXCI_ACCELERATOR_COUNT is {count}, but there is only {inventory.describe()}.",
            "Look for the missing devices with `jaxci doctor`, or lower the count.",
        )
    return replace(inventory, devices=inventory.devices[:count])
