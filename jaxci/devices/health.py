"""Probing a device after a test crashed or hung on it."""

from jaxci.config.load import Config
from jaxci.devices.vendors import VENDORS
from jaxci.host.process import capture
from jaxci.model import Accelerator, Device


def probe(config: Config, accelerator: Accelerator, device: Device) -> str | None:
    """Runs the vendor's health check, then `devices.probe`. Returns what is wrong, if anything."""
    vendor = VENDORS[accelerator]
    if fault := vendor.fault(config, device):
        return fault
    if command := config.project.devices.probe:
        environment = vendor.visibility(1).apply(
            dict(config.environment), [device.id], [device.selector], alone=False
        )
        result = capture(command, environment, config.settings.device_timeout, cwd=config.root)
        if not result.ok:
            return f"{command[0]}: {result.explain()}"
    return None
