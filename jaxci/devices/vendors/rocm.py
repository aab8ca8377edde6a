"""AMD GPUs, through rocm-smi."""

import os
import re
import shutil

import msgspec

from jaxci.config.load import Config
from jaxci.devices import tool
from jaxci.devices.vendor import Vendor
from jaxci.errors import MachineError
from jaxci.host.process import capture
from jaxci.model import Accelerator, Device, Inventory

TOOL = "rocm-smi"
_QUERY = "--showproductname --showuniqueid --showbus --showdriverversion --showmeminfo vram --json"
# HIP's list counts within ROCr's, and HIP reads CUDA's variable if its own is not set.
_ROCR, _HIP, _CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"

_Card = dict[str, object]


class Rocm(Vendor):
    accelerator = Accelerator.ROCM
    detected_by = TOOL
    jax_extra = "rocm7-local"
    plugin_module = "jax_plugins.xla_rocm"
    out_of_memory_messages = ("hipErrorOutOfMemory", "HIP_ERROR_OutOfMemory")
    error_messages = ("hipError", "HIP_ERROR_")
    remote_list_command = "[ -e /dev/kfd ] && ls /dev/dri | grep ^renderD"

    def is_installed(self, config: Config) -> bool:
        return _program(config) is not None

    def discover(self, config: Config) -> Inventory:
        environment = config.environment
        devices, driver = _all_devices(config)
        devices, notices = tool.visible(devices, environment, _ROCR)
        devices, more = tool.visible(devices, environment, _HIP if _HIP in environment else _CUDA)
        return Inventory(Accelerator.ROCM, tuple(devices), driver, (*notices, *more))

    def visibility_variables(self, count: int) -> dict[str, str | None]:
        ordinals = ",".join(map(str, range(count)))
        return {_ROCR: "{selectors}", _HIP: ordinals, _CUDA: None, "GPU_DEVICE_ORDINAL": None}

    def fault(self, config: Config, device: Device) -> str | None:
        try:
            devices, _ = _all_devices(config)
        except MachineError as error:
            return error.problem
        return None if device.id in [d.id for d in devices] else f"{TOOL} no longer lists it"


def _program(config: Config) -> str | None:
    rocm = config.environment.get("ROCM_PATH") or "/opt/rocm"
    return shutil.which(TOOL, path=f"{config.environment.get('PATH', os.defpath)}:{rocm}/bin")


def _all_devices(config: Config) -> tuple[list[Device], str]:
    command = [_program(config) or TOOL, *_QUERY.split()]
    result = capture(command, config.environment, config.settings.device_timeout)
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


VENDOR = Rocm()
