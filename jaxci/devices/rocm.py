"""AMD GPUs, through rocm-smi."""

import os
import re
import shutil

import msgspec

from jaxci.devices import tool
from jaxci.errors import MachineError
from jaxci.host.process import Environment, capture
from jaxci.model import Accelerator, Device, Inventory

TOOL = "rocm-smi"
_QUERY = "--showproductname --showuniqueid --showbus --showdriverversion --showmeminfo vram --json"

_Card = dict[str, object]


def _program(environment: Environment) -> str | None:
    rocm = environment.get("ROCM_PATH") or "/opt/rocm"
    return shutil.which(TOOL, path=f"{environment.get('PATH', os.defpath)}:{rocm}/bin")


def is_installed(environment: Environment) -> bool:
    return _program(environment) is not None


def discover(environment: Environment, timeout: float) -> Inventory:
    devices, driver = _all_devices(environment, timeout)
    devices, notices = tool.visible(devices, environment, "ROCR_VISIBLE_DEVICES")
    # HIP's list counts within ROCr's, and CUDA's variable is its other name.
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environment else "CUDA_VISIBLE_DEVICES"
    devices, more = tool.visible(devices, environment, hip)
    return Inventory(Accelerator.ROCM, tuple(devices), driver, (*notices, *more))


def _all_devices(environment: Environment, timeout: float) -> tuple[list[Device], str]:
    result = capture([_program(environment) or TOOL, *_QUERY.split()], environment, timeout)
    if not result.ok:
        raise tool.failure(TOOL, result)
    try:  # Warnings can stand before and after the JSON.
        text = result.stdout[result.stdout.index("{") : result.stdout.rindex("}") + 1]
        report = msgspec.json.decode(text, type=dict[str, _Card])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise tool.unreadable(TOOL, result.stdout + result.stderr) from None
    # Versions differ in how they capitalise the keys.
    cards = {
        int(name[4:]): {key.lower(): value for key, value in card.items()}
        for name, card in report.items()
        if re.fullmatch(r"card[0-9]+", name)
    }
    # ROCr numbers the GPUs by their node in the kernel's topology.
    order = sorted(cards, key=lambda n: (tool.whole_number(cards[n].get("node id")) or 0, n))
    ordered = [cards[number] for number in order]
    devices = [_device(ordinal, ordered) for ordinal in range(len(ordered))]
    return devices, str(report.get("system", {}).get("Driver version", ""))


def _device(ordinal: int, cards: list[_Card]) -> Device:
    card = cards[ordinal]
    unique = str(card.get("unique id", ""))
    # Consumer cards have no unique id, and the partitions of one card share theirs.
    distinct = [other.get("unique id") for other in cards].count(unique) == 1
    if distinct and re.fullmatch(r"0x0*[1-9a-f][0-9a-f]*", unique):
        identity = selector = f"GPU-{int(unique, 16):016x}"
    else:
        place = f"{card.get('pci bus', ordinal)}-{card.get('node id', 0)}"
        identity, selector = "AMD-" + re.sub(r"[^\w.]", "-", place), str(ordinal)
    total = tool.whole_number(card.get("vram total memory (b)")) or 0
    return Device(
        id=identity,
        selector=selector,
        model=str(card.get("card series", "AMD GPU")),
        memory=total >> 20 or None,
        used_by_others=(tool.whole_number(card.get("vram total used memory (b)")) or 0) >> 20,
        architecture=str(card.get("gfx version", "")),
    )


def fault(device: Device, environment: Environment, timeout: float) -> str | None:
    try:
        devices, _ = _all_devices(environment, timeout)
    except MachineError as error:
        return error.problem
    return None if device.id in [d.id for d in devices] else f"{TOOL} no longer lists it"
