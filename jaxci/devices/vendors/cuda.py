"""NVIDIA GPUs and MIG instances, through nvidia-smi."""

import os
import re
import shutil
import sys
from collections.abc import Iterator

from jaxci import standalone
from jaxci.config.load import Config
from jaxci.devices import tool
from jaxci.devices.slurm_grant import granted_gpus
from jaxci.devices.vendor import Vendor
from jaxci.host.process import Environment, ProcessResult, capture
from jaxci.model import Accelerator, Device, Inventory

TOOL = "nvidia-smi"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
# The name is last because it can hold a comma.
_BASIC = ("uuid", "compute_mode", "memory.total", "memory.used", "driver_version", "name")
_ALL = ("compute_cap", "display_active", "mig.mode.current", *_BASIC)
_UNKNOWN_FIELD = 2  # The exit status of a driver that is older than a field.
_FAULTS = re.compile(r"GPU is lost|requires reset|Unknown Error|ERR!", re.IGNORECASE)
_NO_HANDLE = re.compile(r"Unable to determine the device handle.*")
_CARD = re.compile(r"^GPU (\d+): .*\(UUID: (GPU-[\w-]+)\)", re.MULTILINE)
_INSTANCE = re.compile(r"\s+MIG\s+(\S+)\s+Device\s+\d+: \(UUID: (MIG-[\w/-]+)\)")
_PROFILE = re.compile(r"(?:(\d+)c\.)?(\d+)g\.(\d+)gb")
# The oldest driver and GPU that JAX supports with each major version of CUDA.
_MINIMUM = {"12": (525, 5.2), "13": (580, 7.5)}

_Row = dict[str, str]  # A card's fields. Those of a lost card are "uuid" and "fault".


class Nvidia(Vendor):
    accelerator = Accelerator.CUDA
    detected_by = TOOL
    jax_extra = "cuda{cuda_version}"
    plugin_module = "jax_plugins.xla_cuda"
    variable_prefixes = ("CUDA_", "CUBLAS_", "CUDNN_", "NCCL_")
    hidden_by = _VISIBLE
    out_of_memory_messages = (
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA out of memory",
        "CUDA error: out of memory",
        "cudaErrorMemoryAllocation",
        "Failed to create cublas handle",
        "failed to create cublas handle",
        "cuBlas allocation failure",
        "cuSolver allocation failed",
        "cuFFT allocation failed",
        "Could not create cudnn handle",
    )
    error_messages = ("CUDA_ERROR_", "cudaError")
    remote_list_command = "nvidia-smi --query-gpu=uuid --format=csv,noheader | grep ^GPU-"
    remote_select_command = tool.remote_selection(_VISIBLE)
    remote_test_flags = ("--repo_env=JAXCI_CUDA_PLUGIN=1",)

    def is_installed(self, config: Config) -> bool:
        has_tool = bool(shutil.which(TOOL, path=config.environment.get("PATH")))
        return has_tool or os.path.exists("/dev/nvidiactl")

    def discover(self, config: Config) -> Inventory:
        environment, timeout = config.environment, config.settings.device_timeout
        rows = _rows(environment, timeout)
        working = [row for row in rows if "fault" not in row]
        is_split = any(row.get("mig.mode.current") == "Enabled" for row in working)
        listing = _listing(environment, timeout).stdout if is_split else ""
        parts = {row["uuid"]: _devices(row, listing) for row in rows}
        order, notices = _cuda_order(rows, environment, timeout)
        devices, hidden = _visible(rows, parts, order, environment)
        row_of = {device: row for row in rows for device in parts[row["uuid"]]}
        lost = [row_of[device]["fault"] for device in devices if "fault" in row_of[device]]
        seen = {device: row_of[device] for device in devices if "fault" not in row_of[device]}
        unfit = {d: why for d, row in seen.items() if (why := _unfit(row, list(seen.values())))}
        notices += [f"{d.id} ({d.model}) is not used, since {why}" for d, why in unfit.items()]
        return Inventory(
            Accelerator.CUDA,
            tuple(device for device in seen if device not in unfit),
            working[0]["driver_version"] if working else "",
            (*hidden, *notices),
            lost=tuple(lost),
        )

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
        # The listing also fails when some other card is lost.
        is_listed = (result.ok or not device.groupable) and device.selector in result.stdout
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


def _rows(environment: Environment, timeout: float) -> list[_Row]:
    """Every card, by index. One lost card can fail a query of all, so then each is asked."""
    result, fields = _query(environment, timeout)
    if _FAULTS.search(result.stdout + result.stderr) or _NO_HANDLE.search(result.explain()):
        return _rows_one_by_one(environment, timeout)
    if not result.ok:
        raise tool.failure(TOOL, result)
    return _parse(result.stdout, fields)


def _rows_one_by_one(environment: Environment, timeout: float) -> list[_Row]:
    listing = _listing(environment, timeout)
    listed = {int(index): uuid for index, uuid in _CARD.findall(listing.stdout)}
    errors = _NO_HANDLE.findall(f"{listing.stdout}\n{listing.stderr}")
    rows = []
    # Older drivers name a lost card by its PCI address alone. Its index is the one left over.
    for index in range(max(len(listed) + len(errors), max(listed, default=-1) + 1)):
        if index in listed:
            result, fields = _query(environment, timeout, f"--id={listed[index]}")
            if result.ok and not _FAULTS.search(result.stdout):
                rows += _parse(result.stdout, fields)
                continue
            fault = result.explain()
        else:
            fault = errors.pop(0).strip() if errors else f"{TOOL} does not list it"
        uuid = listed.get(index, f"lost-{index}")
        rows.append({"uuid": uuid, "fault": f"GPU {index} is lost ({fault})"})
    return rows


def _query(
    environment: Environment, timeout: float, *options: str
) -> tuple[ProcessResult, tuple[str, ...]]:
    for fields in (_ALL, _BASIC):
        command = [TOOL, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        result = capture([*command, *options], environment, timeout)
        if result.status != _UNKNOWN_FIELD:
            break
    return result, fields


def _parse(output: str, fields: tuple[str, ...]) -> list[_Row]:
    rows = []
    for line in output.splitlines():
        cells = [cell.strip() for cell in line.split(",", len(fields) - 1)]
        row = dict(zip(fields, cells, strict=False))
        if len(row) == len(fields) and re.fullmatch(r"GPU-[\w-]+", row["uuid"]):
            rows.append(row)
        elif line.strip() and not line.lower().startswith("warning"):
            raise tool.unreadable(TOOL, line)
    return rows


def _visible(
    rows: list[_Row], parts: dict[str, list[Device]], order: list[str], environment: Environment
) -> tuple[list[Device], list[str]]:
    """Applies CUDA_VISIBLE_DEVICES. `parts` has the devices of each card, lost ones too."""
    devices = [device for found in parts.values() for device in found]
    if _VISIBLE not in environment:
        return devices, []
    # The ordinal or UUID of a partitioned card stands for its first instance.
    firsts = {card: found[0] for card, found in parts.items() if found}
    lost = [row["uuid"] for row in rows if "fault" in row]

    def resolved(entry: str) -> str:
        if entry in firsts:
            return firsts[entry].selector
        is_known = any(device.selector.lower().startswith(entry.lower()) for device in devices)
        # A lost card no longer tells its UUID, and must not end the list.
        return lost[0] if lost and entry.startswith(("GPU-", "MIG-")) and not is_known else entry

    named = ",".join(resolved(entry.strip()) for entry in environment[_VISIBLE].split(","))
    return tool.visible(devices, {_VISIBLE: named}, _VISIBLE, [firsts.get(card) for card in order])


def _unfit(row: _Row, visible: list[_Row]) -> str:
    """Why a working card is left out, or "". A display's card is used if there is no better."""
    if row["compute_mode"] == "Prohibited":
        return "its compute mode is Prohibited"
    is_dgx_display = "DGX Display" in row["name"]
    if not is_dgx_display and row.get("display_active") != "Enabled":
        return ""
    memory = tool.whole_number(row["memory.total"]) or 0
    for other in visible:
        is_larger = 0 < 2 * memory <= (tool.whole_number(other["memory.total"]) or 0)
        is_usable = other["name"] != row["name"] and other["compute_mode"] != "Prohibited"
        if is_usable and (is_larger or is_dgx_display):
            return f"it only drives a display; name it alone in {_VISIBLE} to use it"
    return ""


def _devices(row: _Row, listing: str) -> list[Device]:
    if "fault" in row:
        return [Device(row["uuid"], row["uuid"], "lost")]
    card = _card(row)
    return _instances(card, listing) if row.get("mig.mode.current") == "Enabled" else [card]


def _card(row: _Row) -> Device:
    capability = row.get("compute_cap", "")
    return Device(
        id=row["uuid"],
        selector=row["uuid"],
        model=row["name"],
        memory=tool.whole_number(row["memory.total"]) or None,
        used_by_others=tool.whole_number(row["memory.used"]) or 0,
        architecture=capability if re.fullmatch(r"\d+\.\d", capability) else "",
        shareable=row["compute_mode"] != "Exclusive_Process",
    )


def _listing(environment: Environment, timeout: float) -> ProcessResult:
    result = capture([TOOL, "-L"], environment, timeout)
    if not (result.ok or _CARD.search(result.stdout)):
        raise tool.failure(TOOL, result)
    return result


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
    rows: list[_Row], environment: Environment, timeout: float
) -> tuple[list[str], list[str]]:
    """The cards as CUDA numbers them: fastest first, where nvidia-smi goes by PCI address."""
    by_bus = [row["uuid"] for row in rows]
    by_ordinal = any(entry.strip().isdigit() for entry in environment.get(_VISIBLE, "").split(","))
    mixed = len({row["name"] for row in rows if "fault" not in row}) > 1
    # Slurm numbers the cards as nvidia-smi does, and leaves CUDA_DEVICE_ORDER to the job.
    is_by_bus = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or granted_gpus(environment)
    if not (by_ordinal and mixed) or is_by_bus:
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
