"""The devices that a run may lease, and how a test's need becomes a lease spec for them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.config.settings import Settings
from jaxci.config.values import MAX_COUNT
from jaxci.devices.discovery import discover
from jaxci.devices.lockdir import LedgerEntry, entries
from jaxci.devices.vendor import Vendor
from jaxci.devices.vendors import VENDORS, vendors_of
from jaxci.devices.vendors.simulated import ID_PREFIX, simulated
from jaxci.errors import MachineError
from jaxci.model import Accelerator, Device, Inventory, Need, format_size
from jaxci.standalone.lease_spec import DeviceShare, LeaseSpec
from jaxci.standalone.ledger import Ledger
from jaxci.standalone.placement import Load, Share

# JAX preallocates 75% of a device, which fails if others hold much of it.
_NEGLIGIBLE_USE = 0.05


class Pool(NamedTuple):
    inventory: Inventory
    settings: Settings
    vendors: Mapping[Accelerator, Vendor] = VENDORS
    # Inside another lease, the pool is that lease's shares, by device id, under its name.
    within: Mapping[str, Share] = {}
    scope: str = ""

    @property
    def vendor(self) -> Vendor:
        return self.vendors[self.inventory.accelerator]

    def capacity(self, device: Device) -> int:
        if share := self.within.get(device.id):
            return share.memory
        assumed = max(self.settings.assumed_gpu_memory, self.settings.gpu_memory_per_test)
        return max(0, (device.memory or assumed) - device.used_by_others)

    def group(self) -> Sequence[Device]:
        """The most devices that one process can use together."""
        devices = self.inventory.devices
        return [device for device in devices if device.groupable] or devices[:1]

    def has_one_device(self) -> bool:
        """Whether multi-device tests may be skipped. Not if the other devices are only lost."""
        return len(self.group()) == 1 and not self.inventory.lost

    def spec_for(self, need: Need) -> LeaseSpec:
        """The lease spec for a need. Raises MachineError if the need can never be met here."""
        if need.devices == 0:  # This hides the real devices.
            return LeaseSpec(self.vendors[Accelerator.SIMULATED].visibility(1), "none", 0, [])
        devices = self.inventory.devices if need.devices == 1 else self.group()
        count = need.devices or len(devices)
        if self.inventory.lost and (need.devices is None or count > len(devices)):
            raise MachineError(
                f"It needs {need.devices or 'all'} devices, and {self.inventory.lost[0]}.",
                "Repair it. To do without it, hide it or set JAXCI_ACCELERATOR_COUNT.",
            )
        if count > len(devices):
            raise MachineError(
                f"It needs {count} devices, and at most {len(devices)} can be used together "
                f"here: {self.inventory.describe()}.",
                "Ask for fewer, or use a larger machine.",
            )
        if count > 1 and self.vendor.one_or_all:
            count = len(devices)
        candidates = [share for device in devices if (share := self._share(device, need))]
        if len(candidates) < count:
            raise self._too_little_memory(devices, need, count)
        return LeaseSpec(self.vendor.visibility(count), str(need), count, candidates)

    def _share(self, device: Device, need: Need) -> DeviceShare | None:
        """What the need would take of a device, or None if it does not fit there."""
        capacity, memory = self.capacity(device), need.memory or self.settings.gpu_memory_per_test
        whole = need.exclusive or not device.shareable
        if memory > capacity:
            if device.memory or self.within or self.inventory.accelerator is Accelerator.SIMULATED:
                return None
            whole = True  # Its memory is only assumed, so the need may well fit.
        slots = 1 if whole else self.settings.max_tests_per_gpu or MAX_COUNT
        outer = self.within.get(device.id)
        others = outer.slots > 1 if outer else device.used_by_others > capacity * _NEGLIGIBLE_USE
        key, wanted = self.scope + device.id, capacity if whole else memory
        percent = math.ceil(100 * memory / device.memory) if device.memory else 0
        alone = whole and not others
        return DeviceShare(key, capacity, wanted, slots, device.selector, alone, percent)

    def _too_little_memory(self, devices: Sequence[Device], need: Need, count: int) -> MachineError:
        memory = need.memory or self.settings.gpu_memory_per_test
        free = ", ".join(
            f"{device.id} has {format_size(self.capacity(device))}"
            + (f" (others hold {format_size(used)})" if (used := device.used_by_others) else "")
            for device in devices
        )
        advice = "Ask for less" if need.memory else "Lower JAXCI_GPU_MEMORY_PER_TEST"
        return MachineError(
            f"It needs {format_size(memory)} on {count} of the devices, and {free}.",
            f"{advice}, or enlarge the lease that this runs in."
            if self.within
            else f"{advice}, free the memory, or hide the busy devices.",
        )


def open_pool(config: Config, ledger: Ledger, probed: bool = False) -> Pool:
    """`probed` is for a job that will use the devices, and may therefore reset them."""
    before = entries(ledger)
    outer = {entry.name: entry for entry in before}.get(config.environment.get("JAXCI_LEASE", ""))
    # Whoever took the outer lease has probed its devices, and may be using them.
    inventory = discover(config, probed and not outer)
    if outer and (pool := _nested(outer, inventory, config)):
        return pool
    # Leases that ended or began while the tool ran may show in its figures too.
    live = list({entry.name: entry for entry in (*before, *entries(ledger))}.values())
    devices = tuple(_without_leased_memory(device, live) for device in inventory.devices)
    return Pool(replace(inventory, devices=devices), config.settings, vendors_of(config))


def _nested(outer: LedgerEntry, inventory: Inventory, config: Config) -> Pool | None:
    """The pool inside the lease that this process runs in, which it must not wait for."""
    shares = {share.id: share for share in outer.shares}
    if inventory.accelerator is Accelerator.SIMULATED and next(iter(shares)).startswith(ID_PREFIX):
        inventory = simulated(list(shares)[: len(inventory.devices)])
    devices = tuple(replace(d, used_by_others=0) for d in inventory.devices if d.id in shares)
    if not devices:
        return None
    inventory = replace(inventory, devices=devices)
    return Pool(inventory, config.settings, vendors_of(config), shares, f"{outer.name}/")


def _without_leased_memory(device: Device, live: Sequence[LedgerEntry]) -> Device:
    """The ledger already counts what leases use, so only the rest belongs to others."""
    leased = sum(s.memory for entry in live for s in entry.shares if s.device == device.id)
    return replace(device, used_by_others=max(0, device.used_by_others - leased))


def fitting_at_once(specs: Sequence[LeaseSpec], limit: int) -> int:
    """How many tests, up to `limit`, fit together even if the largest start first.

    A sharded target is several tests, so the smallest spec is repeated as often as it fits.
    """
    largest_first = sorted(specs, key=_size, reverse=True)
    load = Load()
    for started in range(limit):
        request = largest_first[min(started, len(specs) - 1)].request("")
        chosen, fits = load.best(request) if request.count else ([], True)
        if not fits:
            return started
        load.add(request, chosen)
    return limit


def _size(spec: LeaseSpec) -> int:
    return spec.count * max((share.memory for share in spec.candidates), default=0)
