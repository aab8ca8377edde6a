"""Chooses the accelerator, and lists the devices to use."""

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.health import without_failing
from jaxci.devices.slurm_grant import discover_granted
from jaxci.devices.vendors import vendors_of
from jaxci.errors import MachineError
from jaxci.model import Accelerator, Device, Inventory


def choose_accelerator(config: Config) -> Accelerator | None:
    """JAXCI_ACCELERATOR if it is set, else the first accelerator whose driver is installed."""
    config.require_known_accelerator()
    installed = (kind for kind, vendor in vendors_of(config).items() if vendor.is_installed(config))
    return config.settings.accelerator or next(installed, None)


def discover(config: Config, probed: bool = False) -> Inventory:
    """With `probed`, a device that fails its vendor's probe is reset, or else left out."""
    accelerator, vendors = choose_accelerator(config), vendors_of(config)
    if accelerator is None and not config.project.devices.allow_simulated:
        *others, last = [vendor.detected_by for vendor in vendors.values() if vendor.detected_by]
        raise MachineError(
            f"No accelerator driver is installed: found no {', '.join(others)} or {last}.",
            "To run on the CPU, set JAXCI_ACCELERATOR=simulated, or put "
            "`allow_simulated = true` under [devices] in jaxci.toml.",
        )
    inventory = discover_granted(config, vendors[accelerator or Accelerator.SIMULATED])
    if probed:
        inventory = without_failing(config, inventory)
    return _first(inventory, config.settings.accelerator_count)


def assume_devices(config: Config) -> Inventory | None:
    """Placeholder devices for a dry run, if the named accelerator's driver is not installed."""
    kind, vendors = config.settings.accelerator, vendors_of(config)
    if kind is None or kind is Accelerator.SIMULATED or vendors[kind].is_installed(config):
        return None
    numbers = range(config.settings.accelerator_count or 2)
    devices = tuple(Device(f"assumed-{n}", str(n), "assumed device") for n in numbers)
    return Inventory(kind, devices, platform=vendors[kind].required_platform)


def _first(inventory: Inventory, count: int | None) -> Inventory:
    found = len(inventory.devices)
    warnings = inventory.warnings()
    reason = f": {warnings[-1]}" if warnings else ""
    if not found:
        raise MachineError(
            f"No {inventory.accelerator} device is visible{reason}.",
            "Make one visible, or set JAXCI_ACCELERATOR=simulated to run on the CPU.",
        )
    if count and count > found:
        raise MachineError(
            f"JAXCI_ACCELERATOR_COUNT is {count}, but there is only "
            f"{inventory.describe()}{reason}.",
            "Look for the missing devices with `jaxci doctor`, or lower the count.",
        )
    if count:  # The run has as many devices as it asked for, so none counts as lost.
        return replace(
            inventory, devices=inventory.devices[:count], notices=tuple(warnings), lost=()
        )
    return inventory
