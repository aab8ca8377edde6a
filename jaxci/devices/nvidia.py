"""NVIDIA GPUs and MIG instances, through nvidia-smi."""

import os
import re
import shutil
import sys

from jaxci.devices import tool
from jaxci.host.process import Environment, capture
from jaxci.model import Accelerator, Device, Inventory

TOOL = "nvidia-smi"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# The name is last because it can hold a comma.
_BASIC = ("uuid", "memory.total", "memory.used", "driver_version", "name")
_ALL = ("compute_cap", "compute_mode", "mig.mode.current", *_BASIC)
_UNKNOWN_FIELD = 2  # The exit status of a driver that is older than a field.
_FAULTS = re.compile(r"GPU is lost|requires reset|Unknown Error|ERR!", re.IGNORECASE)
_INSTANCE = re.compile(r"\s+MIG\s+(\S+)\s+Device\s+\d+: \(UUID: (MIG-[\w/-]+)\)")
_PROFILE = re.compile(r"(?:(\d+)c\.)?(\d+)g\.(\d+)gb")


def is_installed(environment: Environment) -> bool:
    return bool(shutil.which(TOOL, path=environment.get("PATH"))) or os.path.exists(
        "/dev/nvidiactl"
    )


def discover(environment: Environment, timeout: float) -> Inventory:
    rows = _query(environment, timeout)
    split = {row["uuid"] for row in rows if row.get("mig.mode.current") == "Enabled"}
    listing = _listing(environment, timeout) if split else ""
    cards = [_card(row) for row in rows]
    parts = {c.id: _instances(c, listing) if c.id in split else [c] for c in cards}
    order, notices = _cuda_order(cards, environment, timeout)
    # The ordinal or UUID of a partitioned card stands for its first instance.
    firsts = {card: found[0] for card, found in parts.items() if found}
    named = environment.get(_VISIBLE, "")
    for card in split & firsts.keys():
        named = re.sub(f"(?<!MIG-){card}", firsts[card].selector, named)
    devices, hidden = tool.visible(
        [device for found in parts.values() for device in found],
        {_VISIBLE: named} if _VISIBLE in environment else {},
        _VISIBLE,
        ordinals=[firsts.get(card) for card in order],
    )
    driver = rows[0]["driver_version"] if rows else ""
    return Inventory(Accelerator.CUDA, tuple(devices), driver, (*notices, *hidden))


def _query(environment: Environment, timeout: float) -> list[dict[str, str]]:
    for fields in (_ALL, _BASIC):
        command = [TOOL, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        result = capture(command, environment, timeout)
        if result.status != _UNKNOWN_FIELD:
            break
    if not result.ok or _FAULTS.search(result.stdout):
        raise tool.failure(TOOL, result)
    rows = []
    for line in result.stdout.splitlines():
        cells = [cell.strip() for cell in line.split(",", len(fields) - 1)]
        row = dict(zip(fields, cells, strict=False))
        if len(row) == len(fields) and re.fullmatch(r"GPU-[\w-]+", row["uuid"]):
            rows.append(row)
        elif line.strip() and not line.lower().startswith("warning"):
            raise tool.unreadable(TOOL, line)
    return rows


def _card(row: dict[str, str]) -> Device:
    capability = row.get("compute_cap", "")
    return Device(
        id=row["uuid"],
        selector=row["uuid"],
        model=row["name"],
        memory=tool.whole_number(row["memory.total"]) or None,
        used_by_others=tool.whole_number(row["memory.used"]) or 0,
        architecture=capability if re.fullmatch(r"\d+\.\d", capability) else "",
        shareable=row.get("compute_mode") != "Exclusive_Process",
    )


def _listing(environment: Environment, timeout: float) -> str:
    result = capture([TOOL, "-L"], environment, timeout)
    if not result.ok:
        raise tool.failure(TOOL, result)
    return result.stdout


def _instances(card: Device, listing: str) -> list[Device]:
    section = listing.partition(f"(UUID: {card.id})")[2].partition("\nGPU ")[0]
    return [
        Device(
            id=uuid.replace("/", "-"),
            selector=uuid,
            model=f"{card.model} MIG {profile}",
            memory=_profile_memory(profile),
            architecture=card.architecture,
            groupable=False,
        )
        for profile, uuid in _INSTANCE.findall(section)
    ]


def _profile_memory(profile: str) -> int | None:
    """A profile's name rounds its memory up, and reading it as decimal GB stays below it."""
    if not (match := _PROFILE.match(profile)):
        return None
    compute_slices, slices = int(match[1] or match[2]), int(match[2])
    return int(match[3]) * 10**9 * compute_slices // slices >> 20


def _cuda_order(
    cards: list[Device], environment: Environment, timeout: float
) -> tuple[list[str], list[str]]:
    """The cards as CUDA numbers them: fastest first, where nvidia-smi goes by PCI address."""
    by_bus = [card.id for card in cards]
    by_ordinal = any(entry.strip().isdigit() for entry in environment.get(_VISIBLE, "").split(","))
    mixed = len({card.model for card in cards}) > 1
    if not (by_ordinal and mixed) or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return by_bus, []
    script = os.path.join(os.path.dirname(__file__), os.pardir, "standalone", "cuda_order.py")
    unrestricted = {name: value for name, value in environment.items() if name != _VISIBLE}
    result = capture([sys.executable, "-I", "-S", script], unrestricted, timeout)
    if result.ok:
        return result.stdout.split(), []
    if "libcuda.so.1" not in result.stderr:
        raise tool.failure("Asking CUDA for its device order", result)
    return by_bus, [f"libcuda.so.1 is missing, so {_VISIBLE} is read in nvidia-smi's order"]


def fault(device: Device, environment: Environment, timeout: float) -> str | None:
    if not device.groupable:  # nvidia-smi cannot query a MIG instance, only list it.
        result = capture([TOOL, "-L"], environment, timeout)
    else:
        query = ["--query-gpu=uuid,memory.used,temperature.gpu", "--format=csv,noheader,nounits"]
        result = capture([TOOL, *query, f"--id={device.id}"], environment, timeout)
        if _FAULTS.search(result.stdout):
            return f"{TOOL}: {result.stdout.strip()}"
    return None if result.ok and device.selector in result.stdout else f"{TOOL}: {result.explain()}"
