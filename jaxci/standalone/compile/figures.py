"""What an executable needs and does, from its memory statistics and from XLA's dump of it."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from ..bench import hlo_text
from ..bench.hlo_text import Instruction
from .driver import HLO, PTX

_LARGEST = 5
_COLLECTIVE = re.compile(
    r"(all-gather|all-reduce|all-to-all|ragged-all-to-all|reduce-scatter"
    r"|collective-permute|collective-broadcast)(?:-done)?"
)
_AT_PEAK = re.compile(r"^ +([\w.-]+)\{[\d,]*\}: (\d+) bytes", re.MULTILINE)
# XLA adds and drops these as it fuses, so they say nothing about the amount of work.
_NO_ARITHMETIC = hlo_text.FREE | {"fusion", "broadcast", "convert", "copy", "transpose", "iota"}
_CONTROL_FLOW = ("while", "call", "conditional")


class NotForGpu(Exception):
    pass


def figures_of(executable: Any, dump: Path) -> dict[str, Any]:
    """An executable's figures. Also writes its optimised HLO and all its PTX into `dump`."""
    # Only XLA's GPU compiler writes this file, and it names the architecture that it compiled for.
    dumped = next(dump.glob("*.sm_*_gpu_after_optimizations.txt"), None)
    if not dumped:
        raise NotForGpu
    instructions = hlo_text.instructions_in(dumped.read_text("utf-8", "replace"))
    kernels = sorted(dump.glob("*.ptx"), key=lambda path: (len(path.name), path.name))
    (dump / PTX).write_bytes(b"".join(path.read_bytes() for path in kernels))
    live_ranges = dumped.with_name(f"{dumped.stem}-live-range.txt")
    dumped.rename(dump / HLO)
    return {
        "architecture": "sm_" + dumped.name.rpartition(".sm_")[2].split("_")[0].replace(".", ""),
        **_memory(executable.get_compiled_memory_stats()),
        "largest_buffers": _largest_buffers(live_ranges, instructions),
        **_work(instructions),
    }


def _memory(stats: Any) -> dict[str, int]:
    parts = {
        "argument_bytes": stats.argument_size_in_bytes,
        "output_bytes": max(0, stats.output_size_in_bytes - stats.alias_size_in_bytes),
        "temporary_bytes": stats.temp_size_in_bytes,
    }
    # XLA's own peak leaves out the gaps between temporaries, and the sum leaves out constants.
    return parts | {"peak_bytes": max(sum(parts.values()), stats.peak_memory_in_bytes)}


def _largest_buffers(live_ranges: Path, instructions: list[Instruction]) -> list[dict[str, Any]]:
    """The largest buffers that are live at the peak, summed by the operation that made them."""
    text = live_ranges.read_text("utf-8", "replace") if live_ranges.exists() else ""
    by_name, sizes = {each.name: each for each in instructions}, Counter[str]()
    for name, size in _AT_PEAK.findall(text.partition("(peak):")[2]):
        source = by_name[name].attribute("op_name").replace("\\", "") if name in by_name else ""
        sizes[source[:200] or re.sub(r"\.\d+$", "", name)] += int(size)
    return [{"source": source, "bytes": size} for source, size in sizes.most_common(_LARGEST)]


def _work(instructions: list[Instruction]) -> dict[str, Any]:
    runs = hlo_text.runs_of_computations(instructions)
    calls, counts, sizes = Counter[str](), Counter[str](), Counter[str]()
    kernels = written = 0
    for each in hlo_text.outside_fusions(instructions):
        times, size = runs[each.computation], hlo_text.bytes_of(each.shape)
        if collective := _COLLECTIVE.fullmatch(each.opcode):
            counts[collective[1]] += times
            sizes[collective[1]] += times * size
        elif each.opcode in ("custom-call", "fft"):
            calls[each.attribute("custom_call_target")[:200] or "cuFFT"] += times
        elif each.opcode not in _CONTROL_FLOW and not each.opcode.endswith(("-start", "-done")):
            kernels, written = kernels + times, written + times * size
    return {
        "library_calls": dict(calls),
        "collectives": {kind: {"count": counts[kind], "bytes": sizes[kind]} for kind in counts},
        "kernels": kernels,
        "written_bytes": written,
        "operations": sum(each.opcode not in _NO_ARITHMETIC for each in instructions),
    }
