"""A vendor that jaxci.toml describes under [devices.vendors.NAME]."""

import os
import re
import shlex
import shutil

from jaxci.config import values
from jaxci.config.load import Config
from jaxci.config.project import VendorTable
from jaxci.devices import tool
from jaxci.devices.slurm_grant import numbers_on_node
from jaxci.devices.vendor import Vendor
from jaxci.errors import MachineError
from jaxci.host.process import capture
from jaxci.host.run_environment import is_repeatable
from jaxci.model import Accelerator, Device, Inventory

_MAX_DEVICES = 256
_ID = re.compile(r"/?\w[\w.:/@-]{0,99}", re.ASCII)


class DeclaredVendor(Vendor):
    def __init__(self, name: str, table: VendorTable) -> None:
        self._table = table
        self._family = table.visible.strip("_").partition("_")[0]  # ACME, of ACME_VISIBLE_DEVICES.
        self.accelerator = Accelerator(name)
        self.detected_by = table.list[0]
        self.hidden_by = table.visible
        self.required_platform = table.platform or name
        self.probe_command, self.reset_command = table.probe, table.reset
        names = {name.upper(), self.required_platform.upper(), self._family}
        self.variable_prefixes = tuple(f"{each}_" for each in sorted(names))
        self.remote_list_command = f"{shlex.join(table.list)} | tr -d ' \\r' | grep ."
        self.remote_select_command = tool.remote_selection(table.visible)

    @property
    def platform(self) -> str:
        return self.required_platform

    def is_installed(self, config: Config) -> bool:
        program = self._table.list[0]
        path = config.environment.get("PATH", os.defpath)
        return bool(shutil.which(config.root / program if "/" in program else program, path=path))

    def discover(self, config: Config) -> Inventory:
        devices, variable, notices = self._all_devices(config), self._table.visible, []
        if variable in config.environment:
            # By id alone: a card that has dropped out of the list would shift the ordinals.
            entries = dict.fromkeys(e.strip() for e in config.environment[variable].split(","))
            if lacking := [entry for entry in entries if entry and entry not in devices]:
                notices.append(
                    f"{variable} has {', '.join(map(repr, lacking))}, "
                    f"which {self.detected_by} does not list"
                )
            elif not any(entries):
                notices.append(f"{variable} is set and empty, which hides every device")
            devices = {entry: devices[entry] for entry in entries if entry in devices}
        elif not devices:
            notices.append(f"{self.detected_by} lists none")
        found = tuple(devices.values())
        return Inventory(self.accelerator, found, notices=tuple(notices), platform=self.platform)

    def visibility_variables(self, count: int) -> dict[str, str | None]:
        return {self._table.visible: "{selectors}"}

    def test_variables(self, config: Config) -> list[str]:
        return [
            name
            for name, value in config.environment.items()
            if name.startswith((*self.variable_prefixes, "PJRT_"))
            and name != self._table.visible
            and is_repeatable(name, value)  # Bazel would send a secret to a remote cache.
        ]

    def fault(self, config: Config, device: Device) -> str | None:
        try:
            is_listed = device.selector in self._all_devices(config)
        except MachineError as error:
            return error.problem
        return None if is_listed else f"{self.detected_by} no longer lists it"

    def _all_devices(self, config: Config) -> dict[str, Device]:
        """All cards by selector. The tool runs unrestricted, or it might renumber them."""
        table = self._table
        environment = {k: v for k, v in config.environment.items() if k != table.visible}
        result = capture(table.list, environment, config.settings.device_timeout, config.root)
        if not result.ok:
            raise tool.failure(self.detected_by, result)
        lines = [line.strip() for line in result.stdout.removeprefix("\ufeff").splitlines()]
        devices: dict[str, Device] = {}
        numbers = numbers_on_node(list(filter(None, lines)), config.environment)
        for line in filter(None, lines):
            if not _ID.fullmatch(line):
                raise self._bad_listing(f"{line[:200]!r}, which is not a valid id")
            if len(devices) == _MAX_DEVICES:
                raise self._bad_listing(f"more than {_MAX_DEVICES} ids")
            device = self._device(line, numbers.get(line, line))
            if device.id in [other.id for other in devices.values()]:
                raise self._bad_listing(f"{line!r} twice")
            devices[line] = device
        return devices

    def _device(self, selector: str, name_on_host: str) -> Device:
        # Ids are shared by all vendors and projects on the host. The variable tells whose "0"
        # this is, whatever name a project gave the vendor.
        prefix = f"{self._family.lower()}-" if selector.isdigit() else ""
        return Device(
            id=prefix + name_on_host.lstrip("/").replace("/", "-"),
            selector=selector,
            model=f"{self.accelerator} device",
            memory=values.size(self._table.memory) if self._table.memory else None,
            shareable=not self._table.exclusive,
        )

    def _bad_listing(self, printed: str) -> MachineError:
        return MachineError(
            f"{self.detected_by} printed {printed}.",
            f"Make `devices.vendors.{self.accelerator}.list` print one id a line, as "
            f"{self._table.visible} takes them: up to 100 letters, digits and `_.:/@-`.",
        )
