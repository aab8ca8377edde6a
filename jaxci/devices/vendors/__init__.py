"""One module for each member of `model.Accelerator`, with its implementation in `VENDOR`."""

from importlib import import_module
from pkgutil import iter_modules

from jaxci.devices.vendor import Vendor
from jaxci.model import Accelerator

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
_FOUND = {module.VENDOR.accelerator: module.VENDOR for module in _MODULES}
VENDORS: dict[Accelerator, Vendor] = {kind: _FOUND[kind] for kind in Accelerator}
