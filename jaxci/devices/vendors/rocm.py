"""AMD GPUs, through rocm-smi or its successor, amd-smi."""

import json
import os
import re
import shutil
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.devices import tool
from jaxci.devices.slurm_grant import granted_gpus
from jaxci.devices.vendor import Vendor
from jaxci.errors import MachineError
from jaxci.host.process import capture
from jaxci.model import Accelerator, Device, Inventory

_ROCM_SMI, _AMD_SMI = "rocm-smi", "amd-smi"
_QUERY = "--showproductname --showuniqueid --showbus --showdriverversion --showmeminfo vram --json"
# HIP's list counts within ROCr's, and HIP reads CUDA's variable if its own is not set.
_ROCR, _HIP, _CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
# amd-smi spreads a card's serial number over its UUID.
_AMD_SMI_UUID = re.compile(r"([0-9a-f]{2})[0-9a-f]{6}-0000-1000-80([0-9a-f]{2})-([0-9a-f]{12})")

_Json = dict[str, object]


class _Card(NamedTuple):
    """What either tool reports. Both give a card the same id, since their users share leases."""

    number: int
    node: int | None  # In the kernel's topology.
    serial: int  # 0 if it has none.
    bus: str
    model: str
    architecture: str
    memory: int
    used: int


class Rocm(Vendor):
    accelerator = Accelerator.ROCM
    detected_by = f"{_AMD_SMI}, {_ROCM_SMI}"
    jax_extra = "rocm7-local"
    plugin_module = "jax_plugins.xla_rocm"
    variable_prefixes = ("RCCL_", "HIP_", "HSA_", "ROCM_")
    hidden_by = _ROCR
    out_of_memory_messages = (
        "hipErrorOutOfMemory",
        "HIP_ERROR_OutOfMemory",
        "hipBlas resource allocation failed",
        "hipSolver allocation failed",
        "hipSparse allocation failed",
    )
    error_messages = ("hipError", "HIP_ERROR_")
    remote_list_command = "[ -e /dev/kfd ] && ls /dev/dri | grep ^renderD"

    def is_installed(self, config: Config) -> bool:
        return bool(_program(config, _ROCM_SMI) or _program(config, _AMD_SMI))

    def discover(self, config: Config) -> Inventory:
        environment = dict(config.environment)
        if granted_gpus(environment) and environment.get(_CUDA) == environment.get(_ROCR):
            environment.pop(_CUDA, None)  # Slurm gives both the same numbers, which do not nest.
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
        return None if device.id in [d.id for d in devices] else "it is no longer listed"


def _program(config: Config, name: str) -> str | None:
    rocm = config.environment.get("ROCM_PATH") or "/opt/rocm"
    return shutil.which(name, path=f"{config.environment.get('PATH', os.defpath)}:{rocm}/bin")


def _all_devices(config: Config) -> tuple[list[Device], str]:
    # Where both are installed, amd-smi may be too old to give a card's node.
    cards, driver = (_ask_rocm_smi if _program(config, _ROCM_SMI) else _ask_amd_smi)(config)
    cards.sort(key=lambda card: (card.node or 0, card.number))  # As ROCr numbers them.
    return [_device(ordinal, cards) for ordinal in range(len(cards))], driver


def _device(ordinal: int, cards: list[_Card]) -> Device:
    card = cards[ordinal]
    # Consumer cards have no serial number, and the partitions of one card share theirs.
    if card.serial and [other.serial for other in cards].count(card.serial) == 1:
        identity = selector = f"GPU-{card.serial:016x}"
    else:
        place = f"{card.bus or ordinal}-{card.node or 0}"
        identity, selector = "AMD-" + re.sub(r"[^\w.]", "-", place), str(ordinal)
    model = card.model or "AMD GPU"
    return Device(identity, selector, model, card.memory or None, card.used, card.architecture)


def _report(config: Config, name: str, arguments: str) -> object:
    command = [_program(config, name) or name, *arguments.split()]
    result = capture(command, config.environment, config.settings.device_timeout)
    if not result.ok:
        raise tool.failure(name, result)
    # Warnings can stand before and after the JSON.
    start = re.search(r"\{|\[\s*[]{]", result.stdout)
    try:
        return json.JSONDecoder().raw_decode(result.stdout, start.start() if start else 0)[0]
    except (ValueError, RecursionError):
        raise tool.unreadable(name, result.stdout + result.stderr) from None


def _ask_rocm_smi(config: Config) -> tuple[list[_Card], str]:
    report = _report(config, _ROCM_SMI, _QUERY)
    if not isinstance(report, dict):
        raise tool.unreadable(_ROCM_SMI, str(report))
    cards = []
    for name, fields in report.items():
        if re.fullmatch(r"card[0-9]+", name) and isinstance(fields, dict):
            # Versions differ in how they capitalise the keys.
            card = {key.lower(): value for key, value in fields.items()}
            serial = _text(card, "unique id")
            cards.append(
                _Card(
                    number=int(name[4:]),
                    node=_number(card, "node id"),
                    serial=int(serial, 16) if re.fullmatch(r"0x[0-9a-f]+", serial) else 0,
                    bus=_text(card, "pci bus"),
                    model=_text(card, "card series"),
                    architecture=_text(card, "gfx version"),
                    memory=(_number(card, "vram total memory (b)") or 0) >> 20,
                    used=(_number(card, "vram total used memory (b)") or 0) >> 20,
                )
            )
    return cards, _text(report, "system", "Driver version")


def _ask_amd_smi(config: Config) -> tuple[list[_Card], str]:
    found: dict[int, _Json] = {}
    for arguments in ("list", "static --asic --driver", "metric --mem-usage"):
        report = _report(config, _AMD_SMI, f"{arguments} --json")
        rows = report.get("gpu_data") if isinstance(report, dict) else report  # Since ROCm 7.
        if not isinstance(rows, list) or any(_number(row, "gpu") is None for row in rows):
            raise tool.unreadable(_AMD_SMI, str(report))
        for row in rows:
            found.setdefault(int(row["gpu"]), {}).update(row)
    cards = []
    for number, card in found.items():
        uuid = _AMD_SMI_UUID.fullmatch(_text(card, "uuid"))
        cards.append(
            _Card(
                number=number,
                node=_number(card, "node_id"),
                serial=int("".join(uuid.groups()), 16) if uuid else 0,
                bus=_text(card, "bdf").upper(),
                model=_text(card, "asic", "market_name"),
                architecture=_text(card, "asic", "target_graphics_version"),
                memory=_number(card, "mem_usage", "total_vram", "value") or 0,
                used=_number(card, "mem_usage", "used_vram", "value") or 0,
            )
        )
    return cards, _text(next(iter(found.values()), {}), "driver", "version")


def _text(value: object, *keys: str) -> str:
    """A nested field. Either tool puts "N/A" in place of whatever it cannot read."""
    for key in keys:
        value = value.get(key, "") if isinstance(value, dict) else ""
    return str(value)


def _number(value: object, *keys: str) -> int | None:
    return tool.whole_number(_text(value, *keys))


VENDOR = Rocm()
