"""NVIDIA GPUs and MIG instances, through nvidia-smi."""

import os
import re
import shutil
import sys
from collections.abc import Iterator

from jaxci import standalone
from jaxci.config.load import Config
from jaxci.devices import tool
from jaxci.devices.vendor import Vendor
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
# The oldest driver and GPU that JAX supports with each major version of CUDA.
_MINIMUM = {"12": (525, 5.2), "13": (580, 7.5)}


class Nvidia(Vendor):
    accelerator = Accelerator.CUDA
    detected_by = TOOL
    jax_extra = "cuda{cuda_version}"
    plugin_module = "jax_plugins.xla_cuda"
    out_of_memory_messages = (
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA out of memory",
        "CUDA error: out of memory",
        "cudaErrorMemoryAllocation",
        "Failed to create cublas handle",
        "Could not create cudnn handle",
    )
    error_messages = ("CUDA_ERROR_", "cudaError")
    remote_list_command = "nvidia-smi --query-gpu=uuid --format=csv,noheader | grep ^GPU-"
    # If the remote execution service assigned GPUs to the worker, the test keeps to those.
    remote_select_command = (
        '[ -z "$ids" ] || ids=$(echo "${CUDA_VISIBLE_DEVICES-$ids}" | cut -d, -f1-$n); '
        'export CUDA_VISIBLE_DEVICES="$ids"; '
    )
    remote_test_flags = ("--repo_env=JAXCI_CUDA_PLUGIN=1",)

    def is_installed(self, config: Config) -> bool:
        has_tool = bool(shutil.which(TOOL, path=config.environment.get("PATH")))
        return has_tool or os.path.exists("/dev/nvidiactl")

    def discover(self, config: Config) -> Inventory:
        environment, timeout = config.environment, config.settings.device_timeout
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

    def visibility_variables(self, count: int) -> dict[str, str | None]:
        return {_VISIBLE: "{selectors}"}

    def fault(self, config: Config, device: Device) -> str | None:
        environment, timeout = config.environment, config.settings.device_timeout
        if not device.groupable:  # nvidia-smi cannot query a MIG instance, only list it.
            result = capture([TOOL, "-L"], environment, timeout)
        else:
            query = [
                "--query-gpu=uuid,memory.used,temperature.gpu",
                "--format=csv,noheader,nounits",
            ]
            result = capture([TOOL, *query, f"--id={device.id}"], environment, timeout)
            if _FAULTS.search(result.stdout):
                return f"{TOOL}: {result.stdout.strip()}"
        is_listed = result.ok and device.selector in result.stdout
        return None if is_listed else f"{TOOL}: {result.explain()}"

    def incompatibilities(self, config: Config, inventory: Inventory) -> Iterator[tuple[str, str]]:
        cuda = config.settings.cuda_version
        oldest_driver, oldest_gpu = _MINIMUM[cuda]
        driver = inventory.driver.partition(".")[0]
        if driver.isdigit() and int(driver) < oldest_driver:
            yield (
                f"driver {inventory.driver} is too old for CUDA {cuda}",
                f"Install {oldest_driver} or later, or change JAXCI_CUDA_VERSION.",
            )
        for device in inventory.devices:
            if device.architecture and float(device.architecture) < oldest_gpu:
                yield (
                    f"{device.id} has compute capability {device.architecture}, below {oldest_gpu}",
                    "Change JAXCI_CUDA_VERSION, or hide it.",
                )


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
    """A MIG profile's memory in MiB. Its name rounds up, so read that as decimal GB to be safe."""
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
    script = os.path.join(os.path.dirname(standalone.__file__), "cuda_order.py")
    unrestricted = {name: value for name, value in environment.items() if name != _VISIBLE}
    result = capture([sys.executable, "-I", "-S", script], unrestricted, timeout)
    if result.ok:
        return result.stdout.split(), []
    if "libcuda.so.1" not in result.stderr:
        raise tool.failure("Asking CUDA for its device order", result)
    return by_bus, [f"libcuda.so.1 is missing, so {_VISIBLE} is read in nvidia-smi's order"]


VENDOR = Nvidia()
