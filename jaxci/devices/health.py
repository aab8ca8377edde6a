"""Probing a device, and resetting one that fails, without disturbing another run's lease."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.lockdir import LedgerEntry, entries, open_ledger, owner_name
from jaxci.devices.vendor import Vendor
from jaxci.devices.vendors import vendors_of
from jaxci.host.process import capture
from jaxci.model import Accelerator, Device, Inventory
from jaxci.standalone.placement import LeaseRequest, Share


class Health(NamedTuple):
    fault: str | None = None  # What is wrong now.
    cured: str | None = None  # What was wrong until a reset.


def probe(config: Config, accelerator: Accelerator, device: Device) -> str | None:
    """What is wrong with a device, if anything."""
    return check(config, accelerator, device, may_reset=False).fault


def check(
    config: Config,
    accelerator: Accelerator,
    device: Device,
    may_reset: bool = True,
    is_idle: bool = False,
) -> Health:
    """Probes a device. If it fails, runs the vendor's reset command and probes it again.

    `is_idle` says that this job's own leases on it are only waiting for the result.
    """
    vendor = vendors_of(config)[accelerator]
    if not (vendor.probe_command or vendor.reset_command or config.project.devices.probe):
        return Health(vendor.fault(config, device))
    with _reserved(config, device) as holders:
        others = [entry for entry in holders if not entry.owner.startswith(owner_name())]
        # A probe would fail on a device that takes one process, or spoil a benchmark.
        is_taken = any(share.slots == 1 for entry in others for share in entry.shares) or (
            bool(holders) and not device.shareable and not is_idle
        )
        fault = vendor.fault(config, device) if is_taken else _fault(config, vendor, device)
        if not (fault and may_reset and vendor.reset_command):
            return Health(fault)
        if others:
            return Health(f"{fault}; it was not reset, since {others[0].owner} holds it")
        if failure := _run(config, vendor, device, vendor.reset_command):
            return Health(f"{fault}; its reset failed: {failure}")
        if still := _fault(config, vendor, device):
            return Health(f"{still}, also after a reset")
        return Health(cured=fault)


def without_failing(config: Config, inventory: Inventory) -> Inventory:
    """Moves the devices that fail the vendor's probe command, if it has one, to `lost`."""
    kind = inventory.accelerator
    if not vendors_of(config)[kind].probe_command:
        return inventory
    from concurrent.futures import ThreadPoolExecutor  # `jaxci exec` should start quickly.

    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda device: check(config, kind, device), inventory.devices))
    healthy, lost, notices = [], list(inventory.lost), list(inventory.notices)
    for device, health in zip(inventory.devices, results, strict=True):
        if health.fault:
            lost.append(f"{device.id} fails its health probe: {health.fault}")
        else:
            healthy.append(device)
        if health.cured:
            notices.append(reset_notice(device, health.cured))
    return replace(inventory, devices=tuple(healthy), lost=tuple(lost), notices=tuple(notices))


def reset_notice(device: Device, fault: str) -> str:
    return f"{device.id} failed its health probe, and passed it after a reset: {fault}"


@contextmanager
def _reserved(config: Config, device: Device) -> Iterator[list[LedgerEntry]]:
    """Keeps new leases off the device. Yields the leases on it, except the one around this job."""
    outer = config.environment.get("JAXCI_LEASE", "")
    keys = [device.id, f"{outer}/{device.id}"] if outer else [device.id]
    request = LeaseRequest(
        len(keys), [Share(key, 0, 0, 1) for key in keys], f"{owner_name()} health probe"
    )
    with closing(open_ledger(config.settings.lock_dir)) as ledger:
        lease = ledger.seize(request)
        try:
            yield [
                entry
                for entry in entries(ledger)
                if entry.name not in (lease.name, outer)
                and any(share.id == device.id for share in entry.shares)
            ]
        finally:
            ledger.release(lease)


def _fault(config: Config, vendor: Vendor, device: Device) -> str | None:
    return (
        vendor.fault(config, device)
        or _run(config, vendor, device, vendor.probe_command)
        or _run(config, vendor, device, config.project.devices.probe)
    )


def _run(config: Config, vendor: Vendor, device: Device, command: Sequence[str]) -> str | None:
    """Runs a command, if there is one, that sees only this device. Returns how it failed."""
    if not command:
        return None
    environment = vendor.visibility(1).apply(
        dict(config.environment), [device.id], [device.selector], alone=False
    )
    words = [word.replace("{id}", device.selector) for word in command]
    result = capture(words, environment, config.settings.device_timeout, cwd=config.root)
    return None if result.ok else f"{command[0]}: {result.explain()}"
