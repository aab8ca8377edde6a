"""Verdicts that need no repeats: on memory, operations, recompilations and outputs."""

from collections.abc import Iterator

from jaxci.bench.compiled import Compiled
from jaxci.bench.rows import (
    MEMORY,
    OPERATIONS,
    OUTPUTS,
    RECOMPILATIONS,
    BenchmarkVerdict,
    Row,
    Rules,
)
from jaxci.bench.samples import Benchmark


def exact_rows(time: Row, base: Benchmark, head: Benchmark, rules: Rules) -> Iterator[Row]:
    name, old, new = time.name, base.compiled, head.compiled
    # The time is a median of slices, which would hide an occasional recompilation.
    if all(p.recompilations for p in head.processes) and not base.recompilations():
        yield Row(name, RECOMPILATIONS, BenchmarkVerdict.LARGER, 0, head.recompilations())
    if not (old and new):
        return
    yield from _outputs(name, old, new, rules)
    if error := new.error or old.error:
        # A change must not slip through by failing here. Another jax or plugin may just lack it.
        is_at_fault = not old.error and old.software == new.software
        verdict = BenchmarkVerdict.BROKEN if is_at_fault else BenchmarkVerdict.INCONCLUSIVE
        yield Row(name, MEMORY, verdict, message=f"its programs cannot be inspected: {error}")
        return
    yield from _amount(name, MEMORY, old.peak_memory, new.peak_memory, rules)
    for row in _amount(name, OPERATIONS, old.opcodes.total(), new.opcodes.total(), rules):
        if row.verdict.fails and time.verdict is BenchmarkVerdict.FASTER:
            row.verdict = BenchmarkVerdict.NOT_JUDGED  # More operations, but faster ones.
        yield row


def _amount(name: str, metric: str, base: int, head: int, rules: Rules) -> Iterator[Row]:
    if not (base and head):
        return
    ratio, threshold = head / base, rules.threshold(name, metric)
    verdict = BenchmarkVerdict.UNCHANGED
    if max(ratio, 1 / ratio) > 1 + threshold:
        verdict = BenchmarkVerdict.LARGER if ratio > 1 else BenchmarkVerdict.SMALLER
    yield Row(name, metric, verdict, base, head, ratio, threshold=threshold)


def _outputs(name: str, base: Compiled, head: Compiled, rules: Rules) -> Iterator[Row]:
    found = head.outputs
    if not found or found.wrong is None:
        return
    row = Row(name, OUTPUTS, BenchmarkVerdict.UNCHANGED)
    if found.wrong > rules.threshold(name, OUTPUTS) * found.elements:
        row.verdict, row.message = BenchmarkVerdict.WRONG, found.difference
        if base.source != head.source:
            row.verdict = BenchmarkVerdict.NOT_JUDGED
            row.message = f"the file has changed, and so have its outputs: {found.difference}"
    elif found.elements and found.not_finite == found.elements:
        row.verdict = BenchmarkVerdict.INCONCLUSIVE
        row.message = "every output is NaN or infinite on both sides, which shows nothing"
    yield row
