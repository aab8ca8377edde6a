"""Renders a backend's support as a table of operations by dtype, in text or Markdown."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from jaxci.report.tables import markdown_table, text_table
from jaxci.results.support import Operation, Status, Support
from jaxci.text import code_span, plural, printable, shorten

_MAX_MISSING = 30
_ORDER = ("pred", "s", "u", "f", "bf", "c")
_SIGNS = {"works": "+", "fails": "X", "unknown": "?", "by design": "-"}
_EMOJI = {"works": "✅", "fails": "❌", "unknown": "❔", "by design": "➖"}  # noqa: RUF001


class Grid(NamedTuple):
    dtypes: list[str]
    rows: dict[str, list[Operation | None]]  # By operation, those with a failure first.


def grid_of(support: Support) -> Grid:
    cells: defaultdict[str, dict[str, Operation]] = defaultdict(dict)
    for each in support.operations:
        cells[each.operation][each.dtype] = each
    dtypes = sorted({each.dtype for each in support.operations}, key=_place)
    missing = {each.operation for each in support.missing()}
    names = sorted(cells, key=lambda name: (name not in missing, name))
    return Grid(dtypes, {name: [cells[name].get(dtype) for dtype in dtypes] for name in names})


def _place(dtype: str) -> tuple[int, int, str]:
    kind, bits = re.match(r"(\D*)(\d*)", dtype).groups()  # type: ignore[union-attr]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER), int(bits or 0), dtype


def word_for(operation: Operation) -> str:
    is_intended = operation.by_design and operation.status is not Status.WORKS
    return "by design" if is_intended else operation.status.value


def totals(support: Support) -> list[str]:
    counts = Counter(map(word_for, support.operations))
    failing, by_design = support.failing_tests, support.blocked_by_design
    missing = failing - by_design - support.unexplained
    return [
        f"{plural(len(support.operations), 'operation')} by dtype: {counts['works']} work, "
        f"{counts['fails']} fail, {counts['by design']} are unsupported by design, "
        f"{counts['unknown']} unknown",
        f"{plural(failing, 'failing test')}: {missing} blocked by a failing operation, "
        f"{by_design} only by what is unsupported by design, {support.unexplained} unexplained",
    ]


def listing(support: Support, markdown: bool) -> str:
    text: Callable[[str], str] = code_span if markdown else printable
    title = f"What works on {text(support.backend)}"
    blocks = [f"## {title}" if markdown else title]
    blocks.append("\n".join(f"- {line}" if markdown else line for line in totals(support)))
    signs = _EMOJI if markdown else _SIGNS
    if support.operations:
        blocks.append(_table(_cells(grid_of(support), signs), markdown))
        legend = ", ".join(f"{sign} {word}" for word, sign in signs.items())
        blocks.append(f"{legend}; blank: no test compiled it")
    if missing := support.missing():
        rows = [["Missing", "Blocks alone", "Blocks", "Why"]]
        for each in missing[:_MAX_MISSING]:
            rows.append([each.key, str(each.blocks_alone), str(each.blocks), each.reason])
        blocks.append(_table(rows, markdown, quoted=(0, 3)))
        if rest := missing[_MAX_MISSING:]:
            blocks.append(f"{len(rest)} more are in the JSON.")
    blocks += [f"{c.what.capitalize()}: {', '.join(map(text, c.names))}" for c in support.changes]
    return "\n\n".join(blocks)


def _cells(grid: Grid, signs: dict[str, str]) -> list[list[str]]:
    rows = [
        [name, *(signs[word_for(cell)] if cell else "" for cell in cells)]
        for name, cells in grid.rows.items()
    ]
    return [["Operation", *grid.dtypes], *rows]


def _table(rows: list[list[str]], markdown: bool, quoted: tuple[int, ...] = (0,)) -> str:
    short = [[shorten(cell, 120) for cell in row] for row in rows]
    return markdown_table(short, quoted) if markdown else text_table(short)
