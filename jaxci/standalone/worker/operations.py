"""Names the operations of an MLIR module as "operation dtype", such as "dot_general bf16"."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

_NOT_COMPUTATIONS = ("builtin.", "func.", "sdy.", "stablehlo.return")
_CONVERSIONS = ("stablehlo.convert", "stablehlo.bitcast_convert")
# An operation is filed under the dtype that a backend is least likely to have.
_RAREST_FIRST = ("c128", "c64", "f64", "f4", "f6", "f8", "bf16", "f16", "f32", "u64", "s64")
_COMMONEST_LAST = ("u32", "s32", "pred")
_COMPLEX = {"complex<f32>": "c64", "complex<f64>": "c128"}


def all_operations(parent: Any) -> Iterator[Any]:
    """Those nested in an operation, at any depth."""
    for region in parent.regions:
        for block in region.blocks:
            for view in block.operations:
                yield (operation := view.operation)
                yield from all_operations(operation)


def is_computation(operation: Any) -> bool:
    return not operation.name.startswith(_NOT_COMPUTATIONS)


def key_of(operation: Any) -> str:
    name, operands = operation.name, operation.operands
    results = [dtype_of(value.type) for value in operation.results]
    first = 1 if name == "stablehlo.select" else 0  # Its first operand is the condition.
    dtypes = [dtype_of(operands[first].type)] if len(operands) > first else results[:1]
    dtypes += [d for d in results if name in _CONVERSIONS or d.startswith(("c", "f", "bf"))]
    if name == "stablehlo.custom_call":
        name = operation.attributes["call_target_name"].value
    return f"{name.removeprefix('stablehlo.')} {min(dtypes, key=_rank, default='none')}"


def keys_in(parent: Any) -> set[str]:
    return {key_of(operation) for operation in all_operations(parent) if is_computation(operation)}


def dtype_of(value_type: Any) -> str:
    """As XLA spells it."""
    return _xla_name(str(getattr(value_type, "element_type", "none")))


@cache
def _xla_name(element: str) -> str:
    if found := re.fullmatch(r"(u?)i(\d+)", element):
        return "pred" if element == "i1" else f"{found[1] or 's'}{found[2]}"
    return _COMPLEX.get(element, element.lower())


@cache
def _rank(dtype: str) -> int:
    order = [*_RAREST_FIRST, "", *_COMMONEST_LAST, "none"]
    known = (rank for rank, start in enumerate(order) if start and dtype.startswith(start))
    return next(known, order.index(""))
