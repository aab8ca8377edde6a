"""TPU chips, from the PCI bus."""

from pathlib import Path

from jaxci.devices import tool
from jaxci.host.process import Environment
from jaxci.model import Accelerator, Device, Inventory

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"  # Also the vendor of Cloud's network and disk devices.
_MODELS = {
    "0x0027": "v2/v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
    "0x007c": "8t",
    "0x0083": "8i",
}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _chips() -> list[Device]:
    vendors = sorted(PCI_DEVICES.glob("*/vendor"))
    slots = [vendor.parent for vendor in vendors if _read(vendor) == _GOOGLE]
    found = [(slot, model) for slot in slots if (model := _MODELS.get(_read(slot / "device")))]
    return [
        Device(f"TPU-{slot.name}", str(index), f"TPU {model}", shareable=False)
        for index, (slot, model) in enumerate(found)
    ]


def is_installed(environment: Environment) -> bool:
    return bool(_chips())


def discover(environment: Environment, timeout: float) -> Inventory:
    variable = "TPU_VISIBLE_CHIPS" if "TPU_VISIBLE_CHIPS" in environment else "TPU_VISIBLE_DEVICES"
    devices, notices = tool.visible(_chips(), environment, variable)
    return Inventory(Accelerator.TPU, tuple(devices), notices=tuple(notices))


def fault(device: Device, environment: Environment, timeout: float) -> str | None:
    return None if device.id in [chip.id for chip in _chips()] else "it has left the PCI bus"
