"""Parses Starlark files, and finds the files that their labels name."""

import ast
import io
import os
import tokenize
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.text import encoding_of, read_text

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


class StarlarkFile:
    def __init__(self, repository: str, root: Path, path: Path) -> None:
        self.repository = repository  # Empty for a file of the workspace itself.
        self.path = path
        self.relative = path.relative_to(root)
        self.name = f"@{repository}//{self.relative}" if repository else str(self.relative)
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
    """The Starlark files of a workspace and of the repositories that it loads, each read once."""

    def __init__(self, root: Path, locate: Callable[[str], Path | None] = lambda _: None) -> None:
        """`locate` returns the directory of an external repository, and may fetch it."""
        self.root = root
        self._locate = locate
        self._roots: dict[str, Path | None] = {"": root}
        self.read: dict[Path, StarlarkFile] = {}

    def own(self, name: str) -> StarlarkFile | None:
        return self._get("", self.root, self.root / name)

    def load(self, label: str, beside: StarlarkFile) -> StarlarkFile | None:
        repository = repository_of(label, beside)
        path, root = self.path_of(label, beside), self._roots[repository]
        return self._get(repository, root, path) if path and root else None

    def path_of(self, label: str, beside: StarlarkFile) -> Path | None:
        """Returns a label's path, or None if it leads out of the repositories that are known."""
        repository = repository_of(label, beside)
        if repository not in self._roots:
            self._roots[repository] = None  # Its definition may load from it in turn.
            try:
                self._roots[repository] = self._locate(repository)
            except Exception:
                del self._roots[repository]
                raise
        relative, root = _relative_path(label, beside), self._roots[repository]
        return root / relative if root and ".." not in relative.parts else None

    def name_of(self, path: Path) -> str:
        for repository, root in self._roots.items():
            if repository and root and path.is_relative_to(root):
                return f"@{repository}//{path.relative_to(root)}"
        return os.path.relpath(path, self.root)

    def _get(self, repository: str, root: Path, path: Path) -> StarlarkFile | None:
        if path not in self.read and path.is_file():
            self.read[path] = StarlarkFile(repository, root, path)
        return self.read.get(path)

    def calls_of(self, file: StarlarkFile, name: str) -> Iterator[tuple[Place, ast.stmt]]:
        """Each call of `file`'s function `name` in the files that were read so far."""
        for other in list(self.read.values()):
            names = {name} if other is file else set()
            for label, here, original in other.imports():
                where = repository_of(label, other), _relative_path(label, other)
                if (original, *where) == (name, file.repository, file.relative):
                    names.add(here)
            for call, statement in other.calls() if names else ():
                if isinstance(call.func, ast.Name) and call.func.id in names:
                    yield Place(other, call), statement


def repository_of(label: str, beside: StarlarkFile) -> str:
    """The name of the label's repository, which is empty for the workspace itself."""
    if not label.startswith("@"):
        return beside.repository
    return label.partition("//")[0].lstrip("@")


def _relative_path(label: str, beside: StarlarkFile) -> Path:
    _, absolute, rest = label.partition("//")
    path = Path((rest if absolute else label).replace(":", "/").lstrip("/"))
    return path if absolute else beside.relative.parent / path
