"""The GPUs that can be compiled for, each described as XLA's target spec."""

import re
from pathlib import Path
from typing import NamedTuple

MAX_COUNT = 4096
MAX_SPEC_BYTES = 1 << 20
_GPUS_PER_HOST = 8
_MIB = 1 << 20


class _Card(NamedTuple):
    """NVIDIA's published figures. Memory is what nvidia-smi shows, with ECC on."""

    model: str
    capability: tuple[int, int]
    multiprocessors: int
    clock_ghz: float
    memory_mib: int
    gigabytes_per_second: int
    l2_mib: int
    shared_kib: int  # For each multiprocessor, as are the next two. A block may have 1 KiB less.
    threads: int = 2048
    fp32_units: int = 128


_CARDS = {
    "l4": _Card("L4", (8, 9), 58, 2.04, 23034, 300, 48, 100, threads=1536),
    "a100": _Card("A100-SXM4-80GB", (8, 0), 108, 1.41, 81920, 2039, 40, 164, fp32_units=64),
    "h100": _Card("H100 80GB HBM3", (9, 0), 132, 1.98, 81559, 3350, 50, 228),
    "h200": _Card("H200", (9, 0), 132, 1.98, 143771, 4800, 50, 228),
    "b200": _Card("B200", (10, 0), 148, 1.965, 183359, 7700, 126, 228),
}
KNOWN = tuple(_CARDS)


class BadTarget(Exception):
    """An invalid --for. Its two arguments are the problem and the advice."""


class Target(NamedTuple):
    word: str  # As --for takes it.
    name: str  # For people, such as H100.
    gpus: int
    memory: int  # Of each GPU, in bytes.
    spec: str

    @property
    def key(self) -> str:
        """What a program's id ends with."""
        return self.name.lower() + (f":{self.gpus}" if self.gpus > 1 else "")

    @property
    def label(self) -> str:
        return f"{self.gpus} x {self.name}" if self.gpus > 1 else self.name

    @property
    def topology(self) -> str:
        """Slices, hosts, and GPUs on each host."""
        hosts = 1 if self.gpus % _GPUS_PER_HOST else self.gpus // _GPUS_PER_HOST
        return f"1x{hosts}x{self.gpus // hosts}"


def parse_targets(text: str, directory: Path) -> list[Target]:
    """Reads GPU[:COUNT][,GPU...], where GPU is a known name or a spec file in `directory`."""
    targets: dict[str, Target] = {}
    for word in text.split(","):
        target = _target(word.strip(), directory)
        if targets.setdefault(target.key, target).spec != target.spec:
            raise BadTarget(f"Two different GPUs are named {target.key}.", "Rename the spec file.")
    return list(targets.values())


def _target(word: str, directory: Path) -> Target:
    name, colon, count = (part.strip() for part in word.partition(":"))
    if colon and not (re.fullmatch("[0-9]{1,9}", count) and 0 < int(count) <= MAX_COUNT):
        raise BadTarget(f"{word!r} has no valid count.", f"Give 1 to {MAX_COUNT}, as in h100:8.")
    if card := _CARDS.get(name.lower()):
        return Target(word, name.upper(), int(count or 1), card.memory_mib * _MIB, _spec_of(card))
    path = directory / name
    if not path.is_file():
        raise BadTarget(
            f"{name!r} is neither a known GPU nor a file.",
            f"Name one of {', '.join(KNOWN)}, or a target spec file as in XLA's "
            "xla/backends/gpu/target_config/specs.",
        )
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        spec = file.read(MAX_SPEC_BYTES + 1)
    if len(spec) > MAX_SPEC_BYTES:
        raise BadTarget(f"{name} is over 1 MiB.", "Name a target spec in protobuf's text format.")
    fields = re.sub(r"#.*", "", spec)
    memory = re.search(r"\bdevice_memory_size\s*:\s*([1-9][0-9]{0,17})\b", fields)
    if not memory or not re.search(r"\bcuda_compute_capability\b", fields):
        raise BadTarget(
            f"{name} lacks device_memory_size or cuda_compute_capability.",
            "Name the target spec of an NVIDIA GPU, in protobuf's text format and UTF-8.",
        )
    return Target(word, path.stem, int(count or 1), int(memory[1]), spec)


def without_field(spec: str, name: str) -> str:
    """Removes a field wherever it is, with all that is inside its braces."""
    spec = re.sub(r"#.*", "", spec)
    while field := re.search(rf'\b{name}\b\s*:?\s*(\{{|"[^"]*"|[^\s{{}}]+)', spec):
        end, depth = field.end(), int(field[1] == "{")
        while depth and end < len(spec):
            depth, end = depth + {"{": 1, "}": -1}.get(spec[end], 0), end + 1
        spec = spec[: field.start()] + spec[end:]
    return spec


def _spec_of(card: _Card) -> str:
    major, minor = card.capability
    # From Hopper on, XLA compiles for sm_90a and the like, which have wgmma and its successors.
    features = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    capability = f"major: {major} minor: {minor} feature_extension: {features}"
    device = {
        "cuda_compute_capability": f"{{{capability}}}",
        "core_count": card.multiprocessors,
        "fpus_per_core": card.fp32_units,
        "clock_rate_ghz": card.clock_ghz,
        "device_memory_size": card.memory_mib * _MIB,
        "memory_bandwidth": card.gigabytes_per_second * 10**9,
        "l2_cache_size": card.l2_mib * _MIB,
        "shared_memory_per_core": card.shared_kib << 10,
        "shared_memory_per_block_optin": (card.shared_kib - 1) << 10,
        "threads_per_core_limit": card.threads,
        # The same on all of these cards.
        "shared_memory_per_block": 48 << 10,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "registers_per_core_limit": 1 << 16,
        "registers_per_block_limit": 1 << 16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
    }
    fields = " ".join(f"{name}: {value}" for name, value in device.items())
    return (
        f'platform_name: "CUDA" device_description_str: "NVIDIA {card.model}" '
        f"dnn_version_info {{major: 9 minor: 10}} gpu_device_info {{{fields}}}"
    )
