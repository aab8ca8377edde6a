"""Says how a program's figures changed between the base and the head."""

from collections.abc import Iterator

from jaxci.figures import MEMORY_PARTS, Collectives, Figures
from jaxci.standalone.bench.units import size


def excess_growth(base: Figures, head: Figures, threshold: float) -> str:
    """Why the head fails, if its peak memory grew by more than the threshold."""
    if head.peak_bytes <= base.peak_bytes * (1 + threshold):
        return ""
    return f"Peak memory grew by more than {100 * threshold:g}%: {_memory(base, head)}."


def changes(base: Figures, head: Figures) -> Iterator[str]:
    if head.peak_bytes != base.peak_bytes:
        yield f"peak memory went {_memory(base, head)}"
    yield from _collectives(base, head)
    for name in base.library_calls | head.library_calls:
        old, new = base.library_calls.get(name, 0), head.library_calls.get(name, 0)
        if old != new:
            yield f"calls of {name} went from {old} to {new}"
    if head.kernels != base.kernels:
        is_lost = head.kernels > base.kernels and head.written_bytes > base.written_bytes
        cause = "a fusion was lost: " if is_lost and head.operations <= base.operations else ""
        written = f"{size(head.written_bytes)}, not {size(base.written_bytes)}"
        yield f"{cause}kernels went from {base.kernels} to {head.kernels}, and write {written}"


def _memory(base: Figures, head: Figures) -> str:
    moved = {part: getattr(head, name) - getattr(base, name) for part, name in MEMORY_PARTS.items()}
    most = (max if head.peak_bytes > base.peak_bytes else min)(moved, key=moved.__getitem__)
    percent = f" ({head.peak_bytes / base.peak_bytes - 1:+.1%})" if base.peak_bytes else ""
    return f"from {size(base.peak_bytes)} to {size(head.peak_bytes)}{percent}, most in the {most}"


def _collectives(base: Figures, head: Figures) -> Iterator[str]:
    none = Collectives(0, 0)
    for kind in base.collectives | head.collectives:
        old, new = base.collectives.get(kind, none), head.collectives.get(kind, none)
        before, after = (f"{each.count} ({size(each.bytes)})" for each in (old, new))
        if new.count > old.count:
            yield f"a new {kind}: there are {after}, not {before}"
        elif new != old:
            yield f"{kind} went from {before} to {after}"
