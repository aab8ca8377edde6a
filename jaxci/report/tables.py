"""Lays out rows of untrusted text as a table, for a terminal or in Markdown."""

from collections.abc import Collection, Sequence

from jaxci.text import code_span, printable

Rows = Sequence[Sequence[str]]  # The first has the headings.


def table(rows: Rows) -> list[str]:
    cells = [list(map(_one_line, row)) for row in rows]
    widths = [min(70, max(map(len, column))) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def text_table(rows: Rows) -> str:
    return "\n".join(table(rows))


def markdown_table(rows: Rows, quoted: Collection[int]) -> str:
    """`quoted` are the columns whose text is not jaxci's own."""
    body = [
        [code_span(_one_line(cell)) if n in quoted else cell for n, cell in enumerate(row)]
        for row in rows[1:]
    ]
    lines = [rows[0], ["---"] * len(rows[0]), *body]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in lines)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
