"""Makes a StableHLO program out of some operations of another, with jaxlib's MLIR bindings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from .operations import all_operations, is_computation

_MAX_ELEMENTS = 1 << 26
_FUNCTION_ATTRIBUTES = ("callee", "decomposition", "called_computations")


class CannotSlice(Exception):
    """A value that would be an input or a result is not an array, or is too large."""


def functions_of(module: Any) -> dict[str, Any]:
    named = (view.operation for view in module.body.operations if "sym_name" in view.attributes)
    return {operation.attributes["sym_name"].value: operation for operation in named}


def main_block(module: Any) -> Any:
    return functions_of(module)["main"].regions[0].blocks[0]


def operations_of(block: Any) -> list[Any]:
    """Without the return at its end."""
    return [view.operation for view in block.operations][:-1]


def count_operations(module: Any) -> int:
    return sum(map(is_computation, all_operations(module.operation)))


def outer_values(operations: Sequence[Any]) -> list[Any]:
    """What the operations use and do not define, in the order of first use."""
    defined, used = set[Any](), dict[Any, None]()
    for operation in _with_nested(operations):
        used |= dict.fromkeys(operation.operands)
        defined.update(operation.results)
        for region in operation.regions:
            defined.update(value for block in region.blocks for value in block.arguments)
    return [value for value in used if value not in defined]


def unused_results(operations: Sequence[Any]) -> list[Any]:
    """The results that leave these operations, or that nothing uses."""
    inside = set(_with_nested(operations))
    return [
        value
        for operation in operations
        for value in operation.results
        if not (users := [use.owner.operation for use in value.uses])
        or not inside.issuperset(users)
    ]


def program_of(module: Any, operations: Sequence[Any], results: Sequence[Any]) -> Any:
    """A new module whose `main` takes the `outer_values` of the operations."""
    inputs = outer_values(operations)
    if not results or not all(is_array(value) for value in (*inputs, *results)):
        raise CannotSlice
    program = ir.Module.create()
    with ir.InsertionPoint(program.body):
        main = func.FuncOp("main", ([v.type for v in inputs], [v.type for v in results]))
        for symbol in _referred_to(operations, functions_of(module)).values():
            symbol.clone()
    with ir.InsertionPoint(block := main.add_entry_block()):
        new = dict(zip(inputs, block.arguments, strict=True))
        for operation in operations:
            copy = operation.clone().operation
            new.update(zip(operation.results, copy.results, strict=True))
            for each in _with_nested([copy]):
                for index, value in enumerate(each.operands):
                    each.operands[index] = new.get(value, value)
        func.ReturnOp([new[value] for value in results])
    return program


def is_array(value: Any) -> bool:
    kind = value.type
    is_tensor = isinstance(kind, ir.RankedTensorType) and kind.has_static_shape
    return bool(is_tensor and np.prod(kind.shape, dtype=float) <= _MAX_ELEMENTS)


def inputs_for(values: Sequence[Any], known: Mapping[Any, Any]) -> list[Any]:
    """Those that are not known differ from each other, or a minimum would equal a maximum."""
    return [known[v] if v in known else _made_up(v, seed) for seed, v in enumerate(values)]


def _made_up(value: Any, seed: int) -> Any:
    """Numbers that few operations refuse: near 1, or from 1 to 3."""
    if not is_array(value):
        raise CannotSlice
    factories = mlir._dtype_to_ir_type.items()
    element = value.type.element_type
    dtype = next(d for d, make in factories if d.itemsize and make() == element)
    random, shape = np.random.default_rng(seed), value.type.shape
    if dtype == np.bool_:
        return np.asarray(random.random(shape) < 0.5)
    if "int" in dtype.name:
        return np.asarray(random.integers(1, 4, shape)).astype(dtype)
    return np.asarray(random.uniform(0.5, 1.5, shape)).astype(dtype)


def _with_nested(operations: Sequence[Any]) -> Iterator[Any]:
    for operation in operations:
        yield operation
        yield from all_operations(operation)


def _referred_to(operations: Sequence[Any], symbols: Mapping[str, Any]) -> dict[str, Any]:
    """The functions that they call, directly or not, and the meshes that shardings name."""
    found = {name: symbol for name, symbol in symbols.items() if symbol.name != "func.func"}
    pending = list(operations)
    while pending:
        for operation in _with_nested([pending.pop()]):
            for name in _symbol_names(operation):
                if name in symbols and name not in found:
                    found[name] = symbols[name]
                    pending.append(symbols[name])
    return found


def _symbol_names(operation: Any) -> Iterator[str]:
    """By the attributes' names, since jaxlib aborts if it is asked for a complex constant's."""
    for name in _FUNCTION_ATTRIBUTES:
        if name in operation.attributes:
            attribute = operation.attributes[name]
            for each in attribute if isinstance(attribute, ir.ArrayAttr) else [attribute]:
                yield each.value
