"""Evaluates Starlark far enough to read a pin, and remembers where each string was written."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from jaxci.errors import UsageError
from jaxci.xla_source.starlark import Place, StarlarkFile, StarlarkFiles

_MAX_DEPTH = 50
_MAX_LENGTH = 1 << 16


class Text(NamedTuple):
    value: str
    literals: tuple[Place, ...]  # The string literals that it was made from.


class Items(NamedTuple):
    items: list[tuple[Text, Place]]  # Each value, with its expression in the list.
    literal: Place | None  # The last list literal that it was made from.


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
                return self._name(node)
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

    def _name(self, node: ast.Name) -> Text | Items | None:
        if not isinstance(function := self.statement, ast.FunctionDef):
            return self.variable(node.id)
        if assignment := self._last_assignment(node, function.body):
            value = self.evaluate(assignment.value)
            if isinstance(assignment, ast.Assign):
                return value
            before = self.evaluate(assignment.target)
            return _add(before, value) if isinstance(assignment.op, ast.Add) else None
        if node.id in [argument.arg for argument in function.args.args]:
            return self._parameter(function, node.id)
        return self.variable(node.id)

    def _last_assignment(
        self, use: ast.Name, body: Sequence[ast.stmt]
    ) -> ast.Assign | ast.AugAssign | None:
        """The assignment in a function that gives `use` its value, following each `if`."""
        for statement in reversed([s for s in body if s.lineno <= use.lineno]):
            if not _assigned(use.id, list(ast.walk(statement))):
                continue
            if isinstance(statement, ast.Assign | ast.AugAssign):
                if not _holds(statement, use):
                    return statement
            elif not isinstance(statement, ast.If):
                raise self._unreadable(use)
            elif found := self._last_assignment(use, self._branch(statement, use)):
                return found
        return None

    def _branch(self, choice: ast.If, use: ast.Name) -> Sequence[ast.stmt]:
        if not _holds(choice, use):
            return choice.body if self._is_true(choice.test) else choice.orelse
        branches = (choice.body, choice.orelse)
        return next((b for b in branches if any(_holds(statement, use) for statement in b)), [])

    def _is_true(self, test: ast.expr) -> bool:
        match test:
            case ast.UnaryOp(op=ast.Not()):
                return not self._is_true(test.operand)
            case ast.Call(func=ast.Name(id="len"), args=[only]):
                return self._is_true(only)
            case ast.Compare(ops=[ast.Eq() | ast.NotEq() as operator], comparators=[right]):
                is_equal = self.text(test.left).value == self.text(right).value
                return is_equal == isinstance(operator, ast.Eq)
        return bool(self.evaluate(test)[0])

    def _parameter(self, function: ast.FunctionDef, name: str) -> Text | Items | None:
        """The argument of the function's only call, or else the default."""
        names = [argument.arg for argument in function.args.args]
        calls = list(self.files.calls_of(self.file, function.name))
        if len(calls) > 1:
            return None
        for (file, call), statement in calls:
            assert isinstance(call, ast.Call)
            given = dict(zip(names, call.args, strict=False))
            given |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
            if "**" in given:
                return None
            if name in given:
                return self._replace(file=file, statement=statement).evaluate(given[name])
        defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        return self._replace(statement=None).evaluate(defaults[name]) if name in defaults else None

    def variable(self, name: str) -> Text | Items | None:
        """A name that the file sets or loads."""
        if values := _assigned(name, list(self.file.tree.body)):
            return self._replace(statement=None).evaluate(values[0]) if len(values) == 1 else None
        for label, here, original in self.file.imports():
            if here == name and self.depth <= _MAX_DEPTH:
                other = self.files.load(label, self.file)
                scope = Scope(self.files, other, None, self.depth + 1) if other else None
                return scope.variable(original) if scope else None
        return None

    def _unreadable(self, node: ast.expr) -> UsageError:
        return UsageError(
            f"{Place(self.file, node)}: cannot tell the value of `{ast.unparse(node)[:80]}`.",
            "Write the pin with strings, lists, +, %, [:n], format() and names that are set once.",
        )


def _holds(statement: ast.stmt, node: ast.expr) -> bool:
    return any(inner is node for inner in ast.walk(statement))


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
