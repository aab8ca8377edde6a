"""TPU chips, from the PCI bus."""

from pathlib import Path

from jaxci.config.load import Config
from jaxci.devices import tool
from jaxci.devices.vendor import Vendor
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
_VISIBLE = "TPU_VISIBLE_CHIPS"
_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}


class Tpu(Vendor):
    accelerator = Accelerator.TPU
    detected_by = "TPU"
    device_type = jax_extra = "tpu"
    variable_prefixes = ("TPU_", "LIBTPU_")
    one_or_all = True  # A smaller group would have to follow the chips' wiring.
    remote_list_command = "ls /dev /dev/vfio | grep -E '^(accel)?[0-9]+$'"

    def is_installed(self, config: Config) -> bool:
        return bool(_chips())

    def discover(self, config: Config) -> Inventory:
        variable = _VISIBLE if _VISIBLE in config.environment else "TPU_VISIBLE_DEVICES"
        devices, notices = tool.visible(_chips(), config.environment, variable)
        return Inventory(Accelerator.TPU, tuple(devices), notices=tuple(notices))

    def visibility_variables(self, count: int) -> dict[str, str | None]:
        variables: dict[str, str | None] = {_VISIBLE: "{selectors}"}
        variables["ALLOW_MULTIPLE_LIBTPU_LOAD"] = "true"
        if count in _BOUNDS:
            variables["TPU_CHIPS_PER_PROCESS_BOUNDS"] = _BOUNDS[count]
            variables["TPU_PROCESS_BOUNDS"] = "1,1,1"
        return variables

    def fault(self, config: Config, device: Device) -> str | None:
        return None if device.id in [chip.id for chip in _chips()] else "it has left the PCI bus"


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _chips() -> list[Device]:
    # A 7x chip is two PCI functions, one for each of its cores.
    vendors = sorted(PCI_DEVICES.glob("*.0/vendor"))
    slots = [vendor.parent for vendor in vendors if _read(vendor) == _GOOGLE]
    found = [(slot, model) for slot in slots if (model := _MODELS.get(_read(slot / "device")))]
    return [
        Device(f"TPU-{slot.name}", str(index), f"TPU {model}", shareable=False)
        for index, (slot, model) in enumerate(found)
    ]


VENDOR = Tpu()
