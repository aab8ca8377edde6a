"""Probing a device after a test crashed or hung on it."""

from jaxci.config.load import Config
from jaxci.devices.discovery import VENDORS
from jaxci.host.process import capture
from jaxci.model import Accelerator, Device
from jaxci.standalone.visibility import confine


def probe(config: Config, accelerator: Accelerator, device: Device) -> str | None:
    """What is wrong with the device, by its vendor's tool and then the repository's probe."""
    timeout = config.settings.device_timeout
    vendor = VENDORS.get(accelerator)
    if vendor and (fault := vendor.fault(device, config.environment, timeout)):
        return fault
    if command := config.project.devices.probe:
        confined = confine(
            dict(config.environment), accelerator.value, [device.id], [device.selector], alone=False
        )
        result = capture(command, confined, timeout, cwd=config.root)
        if not result.ok:
            return f"{command[0]}: {result.explain()}"
    return None
