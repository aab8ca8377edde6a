"""Says why a benchmark got worse, from the two sides' compiled programs and profiles."""

from collections.abc import Iterator

from msgspec import Struct

from jaxci.bench.compiled import Compiled
from jaxci.bench.samples import Benchmark
from jaxci.figures import MEMORY_PARTS
from jaxci.standalone.bench.units import duration, quantity, size

_MOVED_OPERATIONS = 5
_NOTICEABLE = 1.05
_OPCODES = {"fusions": "fusion", "copies": "copy", "custom calls": "custom-call"}


class Explanation(Struct, omit_defaults=True):
    name: str
    findings: list[str]
    facts: list[tuple[str, str, str]] = []  # What, of the base, and of the head.
    files: list[str] = []  # Traces and HLO, in the results directory.


def explain(name: str, base: Benchmark, head: Benchmark) -> Explanation | None:
    old, new = base.compiled, head.compiled
    if not (old and new and base.processes and head.processes) or old.error or new.error:
        return None
    findings = [*_recompiling(base, head), *_programs(old, new), *_memory(old, new)]
    if not findings and old.programs:
        # The code behind a custom call, such as an FFI kernel, is not part of a compiled program.
        kernels = "the kernels that they call, " if new.opcodes["custom-call"] else ""
        suspects = f"{kernels}the runtime or the host"
        findings = [f"The compiled programs are identical, so look at {suspects}."]
    elif not findings:
        return Explanation(name, ["No JAX program runs in the timed loop, so look at the host."])
    sides = [dict(_facts(side, found)) for side, found in ((base, old), (head, new))]
    facts = [(what, sides[0][what], sides[1][what]) for what in sides[0]]
    return Explanation(name, findings, [*facts, *_moved_operations(old, new)])


def _recompiling(base: Benchmark, head: Benchmark) -> Iterator[str]:
    before, now = base.recompilations(), head.recompilations()
    if now > _NOTICEABLE * before:
        yield (
            f"The head recompiles inside the timed loop: {now:.3g} programs an iteration, against "
            f"{before:.3g}. JAX_EXPLAIN_CACHE_MISSES=1 says why."
        )


def _programs(base: Compiled, head: Compiled) -> Iterator[str]:
    if base.runs == head.runs:
        return
    if base.runs.keys() == head.runs.keys():
        counts = f"{head.runs.total()} times an iteration, not {base.runs.total()}"
        yield f"The compiled programs are identical, and run {counts}."
        return
    found = list(_changes(base, head))
    yield from found or [
        "The compiled programs differ, with much the same work. Compare their HLO."
    ]


def _changes(base: Compiled, head: Compiled) -> Iterator[str]:
    old, new = base.opcodes, head.opcodes
    flops, moved = _ratio(base.flops, head.flops), _ratio(base.bytes_accessed, head.bytes_accessed)
    if flops > _NOTICEABLE:
        yield f"The head does {flops:.2f} times the arithmetic."
    elif new.total() - new["copy"] > old.total() - old["copy"] and moved > _NOTICEABLE:
        yield (
            f"A fusion was lost: the same arithmetic takes {new.total()} operations, not "
            f"{old.total()}, and moves {moved:.2f} times the bytes."
        )
    elif moved > _NOTICEABLE:
        yield f"The head moves {moved:.2f} times the bytes for the same arithmetic."
    if head.runs.total() > base.runs.total():
        yield f"An iteration runs {head.runs.total()} programs, not {base.runs.total()}."
    if new["copy"] > old["copy"]:
        yield f"Copies went from {old['copy']} to {new['copy']}."
    if new["custom-call"] != old["custom-call"]:
        yield f"Custom calls went from {old['custom-call']} to {new['custom-call']}."


def _ratio(base: float, head: float) -> float:
    return head / base if base else 1


def _memory(base: Compiled, head: Compiled) -> Iterator[str]:
    if base.largest and head.largest and head.peak_memory > base.peak_memory:
        growth = {
            part: getattr(head.largest, field) - getattr(base.largest, field)
            for part, field in MEMORY_PARTS.items()
        }
        part = max(growth, key=growth.__getitem__)
        where = f"the {part} of {head.largest.name}"
        yield f"Peak memory grew most in {where}, by {size(growth[part])}."


def _facts(side: Benchmark, found: Compiled) -> Iterator[tuple[str, str]]:
    yield "programs run", str(found.runs.total())
    yield "recompilations", f"{side.recompilations():.3g}"
    yield "flops", quantity(found.flops)
    yield "bytes accessed", size(found.bytes_accessed)
    yield "peak memory", size(found.peak_memory)
    yield "operations", str(found.opcodes.total())
    yield from ((label, str(found.opcodes[opcode])) for label, opcode in _OPCODES.items())


def _moved_operations(base: Compiled, head: Compiled) -> Iterator[tuple[str, str, str]]:
    sides = base.operation_seconds, head.operation_seconds
    moved = {
        name: abs(sides[1].get(name, 0) - sides[0].get(name, 0)) for name in sides[0] | sides[1]
    }
    for name in sorted(moved, key=moved.__getitem__, reverse=True)[:_MOVED_OPERATIONS]:
        old, new = (duration(side[name]) if name in side else "-" for side in sides)
        yield f"time of {name}", old, new
