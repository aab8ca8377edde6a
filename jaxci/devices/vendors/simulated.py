"""Simulated devices: XLA's host platform, split into several devices."""

from collections.abc import Sequence

from jaxci.config.load import Config
from jaxci.devices.vendor import Vendor
from jaxci.errors import UsageError
from jaxci.model import Accelerator, Device, Inventory

ID_PREFIX = "sim-"
_DEFAULT_COUNT = 4
_MAX_COUNT = 256


class Simulated(Vendor):
    accelerator = Accelerator.SIMULATED
    detected_by = ""
    remote_list_command = f"seq -f {ID_PREFIX}%g 0 {_MAX_COUNT - 1}"
    device_type = platform = "cpu"

    def __init__(self, real: Sequence[Vendor]) -> None:
        self._hidden = {vendor.hidden_by: "" for vendor in real if vendor.hidden_by}

    def is_installed(self, config: Config) -> bool:
        return False  # Simulation is never chosen without permission.

    def discover(self, config: Config) -> Inventory:
        count = config.settings.accelerator_count or _DEFAULT_COUNT
        if count > _MAX_COUNT:
            raise UsageError(
                f"JAXCI_ACCELERATOR_COUNT={count} is too many simulated devices.",
                f"Use at most {_MAX_COUNT}.",
            )
        return simulated([f"{ID_PREFIX}{index}" for index in range(count)])

    def visibility_variables(self, count: int) -> dict[str, str | None]:
        return {
            # XLA takes the last of a repeated flag.
            "XLA_FLAGS": f"{{inherited}} --xla_force_host_platform_device_count={count}",
            "JAX_NUM_CPU_DEVICES": None,
            **self._hidden,  # A simulated lease gives no right to a real device.
        }


def simulated(ids: Sequence[str]) -> Inventory:
    return Inventory(Accelerator.SIMULATED, tuple(Device(id, id, "simulated") for id in ids))
