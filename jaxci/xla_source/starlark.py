"""Reads Starlark far enough to evaluate a pin, and remembers where each string was written."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.text import encoding_of, read_text

_MAX_DEPTH = 50
_MAX_LENGTH = 1 << 16
_SKIPPED = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


class Place(NamedTuple):
    file: "StarlarkFile"
    node: ast.expr | ast.keyword

    def __str__(self) -> str:
        return f"{self.file.name}:{self.node.lineno}"

    def span(self) -> tuple[int, int]:
        """Returns the node's start and end as byte offsets in the file."""
        starts, node = self.file.line_starts, self.node
        end = starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        return starts[node.lineno - 1] + node.col_offset, end


class Text(NamedTuple):
    value: str
    literals: tuple[Place, ...]  # The string literals that it was made from.


class Items(NamedTuple):
    items: list[tuple[Text, Place]]  # Each value, with its expression in the list.
    literal: Place | None  # The last list literal that it was made from.


class StarlarkFile:
    def __init__(self, root: Path, path: Path) -> None:
        self.path = path
        self.name = str(path.relative_to(root))
        self.text = read_text(path)

    @cached_property
    def data(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def line_starts(self) -> list[int]:
        if (encoding := encoding_of(self.data)) == "utf-16":
            raise UsageError(
                f"{self.name} is UTF-16, which Bazel cannot read.", "Save it as UTF-8."
            )
        byte_order_mark = "".encode(encoding)
        return [len(byte_order_mark), *accumulate(map(len, self.data.splitlines(keepends=True)))]

    @cached_property
    def loads(self) -> list[list[tokenize.TokenInfo]]:
        """The tokens of each load statement, the only Starlark that Python cannot parse."""
        statements: list[list[tokenize.TokenInfo]] = [[]]
        try:
            for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
                if token.type == tokenize.NEWLINE:
                    statements.append([])
                elif token.type not in _SKIPPED:
                    statements[-1].append(token)
        except (tokenize.TokenError, SyntaxError) as error:
            raise self._malformed(
                error.args[0], statements[-1][0].start[0] if statements[-1] else 1
            ) from None
        return [s for s in statements if [token.string for token in s[:2]] == ["load", "("]]

    def imports(self) -> Iterator[tuple[str, str, str]]:
        """Yields the label, the local name and the original name of each loaded symbol."""
        for tokens in self.loads:
            strings = [i for i, token in enumerate(tokens) if token.type == tokenize.STRING]
            for index in strings[1:]:
                original = tokens[index].string[1:-1]
                here = tokens[index - 2].string if tokens[index - 1].string == "=" else original
                yield tokens[strings[0]].string[1:-1], here, original

    @cached_property
    def tree(self) -> ast.Module:
        lines = self.text.split("\n")
        for tokens in self.loads:
            first, last = tokens[0].start[0], tokens[-1].end[0]
            lines[first - 1 : last] = [""] * (last - first + 1)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines))
        except SyntaxError as error:
            raise self._malformed(error.msg, error.lineno or 1) from None
        except (ValueError, RecursionError, MemoryError):
            raise self._malformed("it is nested too deeply, or is not text", 1) from None

    def calls(self) -> Iterator[tuple[ast.Call, ast.stmt]]:
        """Each call, with the top-level statement that holds it."""
        for statement in self.tree.body:
            yield from ((n, statement) for n in ast.walk(statement) if isinstance(n, ast.Call))

    def _malformed(self, reason: str, line: int) -> UsageError:
        return UsageError(f"{self.name}:{line} is not valid Starlark: {reason}.", "Correct it.")


class StarlarkFiles:
    """The Starlark files of one repository, each read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._read: dict[Path, StarlarkFile] = {}

    def get(self, path: Path | None) -> StarlarkFile | None:
        if path and path not in self._read and path.is_file():
            self._read[path] = StarlarkFile(self.root, path)
        return self._read.get(path) if path else None

    def path_of(self, label: str, beside: StarlarkFile) -> Path | None:
        """Returns a label's path, or None if it points outside this repository."""
        repository, absolute, rest = label.partition("//")
        if absolute and repository.strip("@"):
            return None
        relative = Path((rest if absolute else label).replace(":", "/").lstrip("/"))
        if ".." in relative.parts:
            return None
        return (self.root if absolute else beside.path.parent) / relative


class Scope(NamedTuple):
    """Evaluates the strings and lists of strings that one top-level statement can see."""

    files: StarlarkFiles
    file: StarlarkFile
    statement: ast.stmt | None = None
    depth: int = 0

    def text(self, node: ast.expr) -> Text:
        value = self.evaluate(node)
        if not isinstance(value, Text):
            raise self._unreadable(node)
        return value

    def items(self, node: ast.expr) -> Items:
        value = self.evaluate(node)
        return Items([(value, Place(self.file, node))], None) if isinstance(value, Text) else value

    def evaluate(self, node: ast.expr) -> Text | Items:
        if self.depth > _MAX_DEPTH:
            raise self._unreadable(node)
        try:
            value = self._replace(depth=self.depth + 1)._evaluate(node)
        except (IndexError, KeyError, TypeError, ValueError, AttributeError):  # From a format.
            value = None
        if value is None or len(value[0]) > _MAX_LENGTH or len(value[1] or ()) > _MAX_LENGTH:
            raise self._unreadable(node)
        return value

    def _evaluate(self, node: ast.expr) -> Text | Items | None:
        here = Place(self.file, node)
        match node:
            case ast.Constant(value=str(value)):
                return Text(value, (here,))
            case ast.List() | ast.Tuple():
                return Items([(self.text(e), Place(self.file, e)) for e in node.elts], here)
            case ast.Name():
                return self.variable(node.id)
            case ast.Subscript(slice=ast.Slice(None, ast.Constant(value=int(end)), None)):
                whole = self.text(node.value)
                return _derived(whole.value[:end], whole)
            case ast.BinOp(op=ast.Add()):
                return _add(self.evaluate(node.left), self.evaluate(node.right))
            case ast.BinOp(op=ast.Mod()):
                form, parts = self.text(node.left), [t for t, _ in self.items(node.right).items]
                return _derived(form.value % tuple(part.value for part in parts), form, *parts)
            case ast.Call(func=ast.Attribute(attr="format", value=template)):
                form, parts = self.text(template), [self.text(a) for a in node.args]
                named = {k.arg or "": self.text(k.value) for k in node.keywords}
                values = {name: part.value for name, part in named.items()}
                result = form.value.format(*(part.value for part in parts), **values)
                return _derived(result, form, *parts, *named.values())
            case ast.Call(func=ast.Name(id="tf_mirror_urls" | "Label" | "str"), args=[only]):
                return self.evaluate(only)
        return None

    def variable(self, name: str) -> Text | Items | None:
        if isinstance(self.statement, ast.FunctionDef):
            local = _assigned(name, list(ast.walk(self.statement)))
            if local or name in [argument.arg for argument in self.statement.args.args]:
                return self.evaluate(local[0]) if len(local) == 1 else None
        if values := _assigned(name, list(self.file.tree.body)):
            return self._replace(statement=None).evaluate(values[0]) if len(values) == 1 else None
        for label, here, original in self.file.imports():
            if here == name and self.depth <= _MAX_DEPTH:
                other = self.files.get(self.files.path_of(label, self.file))
                scope = Scope(self.files, other, None, self.depth + 1) if other else None
                return scope.variable(original) if scope else None
        return None

    def _unreadable(self, node: ast.expr) -> UsageError:
        return UsageError(
            f"{Place(self.file, node)}: cannot tell the value of `{ast.unparse(node)[:80]}`.",
            "Write the pin with strings, lists, +, %, [:n], format() and names that are set once.",
        )


def _assigned(name: str, nodes: list[ast.AST]) -> list[ast.expr]:
    return [
        node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AugAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name) and target.id == name
    ]


def _derived(value: str, *parts: Text) -> Text:
    return Text(value, tuple(dict.fromkeys(place for part in parts for place in part.literals)))


def _add(left: Text | Items, right: Text | Items) -> Text | Items | None:
    if isinstance(left, Text) and isinstance(right, Text):
        return _derived(left.value + right.value, left, right)
    if isinstance(left, Items) and isinstance(right, Items):
        return Items(left.items + right.items, right.literal)
    return None
