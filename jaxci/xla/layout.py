"""Locates the items of a Starlark list or call, with the commas and parentheses an AST omits."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.xla_source.starlark import Place

_MARK = re.compile(rb"#.*|[(),]")


class Slot(NamedTuple):
    """An item with any parentheses around it, as offsets in the file."""

    start: int
    end: int
    comma: int | None


def container_of(item: Place) -> tuple[Place, Place]:
    """Returns the enclosing list or call, and the item, with its keyword if it is an argument."""
    parents = {kid: node for node in ast.walk(item.file.tree) for kid in ast.iter_child_nodes(node)}
    if isinstance(parent := parents[item.node], ast.keyword):
        item, parent = Place(item.file, parent), parents[parent]
    if not isinstance(parent, ast.List | ast.Tuple | ast.Call):
        raise _no_list(item)
    return Place(item.file, parent), item


def slots(container: Place) -> dict[ast.AST, Slot]:
    node, data, (start, end) = container.node, container.file.data, container.span()
    if isinstance(node, ast.Tuple) and (data[start], data[end - 1]) != tuple(b"()"):
        raise _no_list(container)
    items: Sequence[ast.expr | ast.keyword]
    items = node.keywords if isinstance(node, ast.Call) else getattr(node, "elts", [])
    edges = [start + 1, *(at for item in items for at in Place(container.file, item).span())]
    edges.append(end - 1)
    return {item: _slot(data, *edges[2 * n : 2 * n + 4]) for n, item in enumerate(items)}


def _slot(data: bytes, before: int, start: int, end: int, after: int) -> Slot:
    """`before` is where the previous item ends, and `after` where the next one starts."""
    following = list(_MARK.finditer(data, end, after))
    comma = next((mark.start() for mark in following if mark[0] == b","), None)
    if closing := [mark.end() for mark in following if mark[0] == b")"]:
        opening = [mark.start() for mark in _MARK.finditer(data, before, start) if mark[0] == b"("]
        start, end = opening[0], closing[-1]
    return Slot(start, end, comma)


def _no_list(place: Place) -> UsageError:
    return UsageError(f"{place}: cannot change these patches.", "Write them as a list, in [].")
