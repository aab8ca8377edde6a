"""Each member of `model.Accelerator` has a module of its name here, which defines `VENDOR`."""

from collections.abc import Mapping
from importlib import import_module

from jaxci.config.load import Config
from jaxci.devices.declared import DeclaredVendor
from jaxci.devices.vendor import Vendor
from jaxci.devices.vendors.simulated import Simulated
from jaxci.model import Accelerator

_REAL: dict[Accelerator, Vendor] = {
    kind: import_module(f"{__name__}.{kind}").VENDOR
    for kind in Accelerator
    if kind is not Accelerator.SIMULATED
}


def _with_simulated(real: Mapping[Accelerator, Vendor]) -> Mapping[Accelerator, Vendor]:
    return {**real, Accelerator.SIMULATED: Simulated(list(real.values()))}


VENDORS = _with_simulated(_REAL)  # The built-in ones.


def vendors_of(config: Config) -> Mapping[Accelerator, Vendor]:
    """The built-in vendors and those that jaxci.toml declares, in the order of detection."""
    declared = [DeclaredVendor(*each) for each in config.project.devices.vendors.items()]
    return _with_simulated(_REAL | {vendor.accelerator: vendor for vendor in declared})
