"""Says which axes tell the cells where a test failed from those where it passed. It does no I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from packaging.version import InvalidVersion, Version

from jaxci.workflows.matrix.record import CellResult, Mark

_MAX_AXES = 3
_X64 = ("JAXCI_ENABLE_X64", "JAX_ENABLE_X64")
_Values = Mapping[str, str]


def explain(cells: Sequence[CellResult], marks: Sequence[Mark]) -> tuple[str, list[str]]:
    """Explains a test's failures in words, and returns the axes that those name.

    Cells that skipped the test do not count.
    """
    marked = [(_values_of(cell), mark) for cell, mark in zip(cells, marks, strict=True)]
    failed = [cell for cell, mark in marked if mark in (Mark.FAILED, Mark.KNOWN_FAILURE)]
    passed = [cell for cell, mark in marked if mark is Mark.PASSED]
    if not passed:
        return "in every cell" if len(failed) == len(cells) else "in every cell that ran it", []
    for size in range(1, _MAX_AXES + 1):
        if found := list(_separating(failed, passed, size)):
            # Exclusions and skips can leave several explanations that no cell tells apart.
            texts = [_words(axes, failed, passed) for axes in found]
            return ", or ".join(texts), list(dict.fromkeys(a for axes in found for a in axes))
    return "in cells that no axis explains", []


def _values_of(cell: CellResult) -> _Values:
    """A cell's value on each axis, with the jax that ran in place of a word such as `latest`."""
    if "jax" in cell.values and "jax" in cell.software:
        return {**cell.values, "jax": cell.software["jax"]}
    return cell.values


def _separating(
    failed: Sequence[_Values], passed: Sequence[_Values], size: int
) -> Iterator[tuple[str, ...]]:
    """Sets of axes on which every cell that passed lacks one of the failed cells' values."""
    failing = {axis: {cell[axis] for cell in failed} for axis in failed[0]}
    varying = [axis for axis in failing if any(c[axis] not in failing[axis] for c in passed)]
    for axes in combinations(varying, size):
        if all(any(cell[axis] not in failing[axis] for axis in axes) for cell in passed):
            yield axes


def _words(axes: Sequence[str], failed: Sequence[_Values], passed: Sequence[_Values]) -> str:
    conditions = []
    for axis in axes:
        failing = list(dict.fromkeys(cell[axis] for cell in failed))
        passing = {cell[axis] for cell in passed}.difference(failing)
        conditions.append(_condition(axis, failing, passing))
    text = " and ".join(conditions)
    return text if text.startswith(("from", "up to")) and len(axes) == 1 else f"only {text}"


def _condition(axis: str, failing: Sequence[str], passing: Collection[str]) -> str:
    if axis in _X64 and list(failing) in (["0"], ["1"]):
        return "with x64" if "1" in failing else "without x64"
    name = {"jax": "jax ", "python": "Python ", "xla": "XLA "}.get(axis, f"{axis}=")
    if axis in ("jax", "python"):
        try:
            first, last = min(failing, key=Version), max(failing, key=Version)
            if Version(first) > max(map(Version, passing)):
                return f"from {name}{first}"
            if Version(last) < min(map(Version, passing)):
                return f"up to {name}{last}"
        except InvalidVersion:  # The path of an interpreter has no order.
            pass
    return f"with {name}{' or '.join(value or '(empty)' for value in failing)}"
