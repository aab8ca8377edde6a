"""The parameters of numbered tests, in words that are the same in every release of JAX.

`test_op3` and `test_op[shape3]` mean "the fourth". A golden list keeps these words beside such an
id, and so finds the case again when it has another number.
"""

import enum
import functools
import re
import sys
import types
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from .parameters import ABSL_PARAMETERS, PROCESS_SPECIFIC

_MAX_LENGTH = 160
_MAX_DEPTH = 5
_MAX_ELEMENTS = 200


def parameters_of(items: dict[str, pytest.Item], root: str) -> dict[str, str]:
    """By id, for those tests whose names have a number in place of their parameters."""
    of_classes: dict[object, dict[str, str]] = {}
    found, of_pytest = {}, []
    for id, item in items.items():
        if _has_numbered_id(item):
            parameters = _arguments(item.callspec.params)  # type: ignore[attr-defined]
            of_pytest.append((id, id.partition("[")[0], parameters))
        elif owner := getattr(item, "cls", None):
            if owner not in of_classes:  # All of a class, whichever of its tests were asked for.
                of_classes[owner] = _told_apart(_absl_cases(owner), root)
            if item.name in of_classes[owner]:
                found[id] = of_classes[owner][item.name]
    return found | _told_apart(of_pytest, root)


def _has_numbered_id(item: pytest.Item) -> bool:
    call = getattr(item, "callspec", None)
    return bool(call and any(re.search(rf"(^|-){name}\d+($|-)", call.id) for name in call.params))


def _absl_cases(owner: type) -> Iterator[tuple[str, str, str]]:
    """absl keeps a repr for just those methods that it has numbered."""
    for name, numbered in getattr(owner, "_test_params_reprs", {}).items():
        method = getattr(owner, name, None) if numbered else None
        if isinstance(method, types.FunctionType):
            values = _absl_parameters(method)
            text = numbered[1:-1] if values is None else _arguments(values)
            # The digits at the end of an id are all taken for its number.
            own_digits = re.search(r"\d*$", method.__name__)
            prefix = f"{own_digits[0]}: " if own_digits and own_digits[0] else ""
            yield name, name.rstrip("0123456789"), prefix + text


def _absl_parameters(method: Any) -> object:
    """The values themselves, since their reprs hold addresses and change between releases."""
    while isinstance(method, types.FunctionType):
        if ABSL_PARAMETERS in (names := method.__code__.co_freevars) and method.__closure__:
            return method.__closure__[names.index(ABSL_PARAMETERS)].cell_contents
        method = getattr(method, "__wrapped__", None)
    return None


def _told_apart(cases: Iterable[tuple[str, str, str]], root: str) -> dict[str, str]:
    """Takes a key, a function and a text for each case. Equal texts get their order added."""
    seen: Counter[tuple[str, str]] = Counter()
    texts = {}
    for key, function, whole in cases:
        text = _fit_for_a_list(whole.replace(root, "").replace(sys.prefix, ""))
        seen[function, text] += 1
        texts[key] = text if seen[function, text] == 1 else f"{text}; no. {seen[function, text]}"
    return texts


def _fit_for_a_list(text: str) -> str:
    """One short line, without the marks that start a comment or the parameters."""
    plain = " ".join(PROCESS_SPECIFIC.sub("", text).split()).encode("ascii", "backslashreplace")
    line = re.sub(r"[#@\x00-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", plain.decode())
    if len(line) <= _MAX_LENGTH:
        return line or "none"
    return f"{line[: _MAX_LENGTH - 12]}... {zlib.crc32(line.encode()):08x}"


def _arguments(values: object, depth: int = 0) -> str:
    if type(values) is dict:
        pairs = [(str(key), _words(value, depth)) for key, value in values.items()]
        return ", ".join(f"{key}={value}" for key, value in sorted(pairs))
    if type(values) in (list, tuple):
        assert isinstance(values, (list, tuple))
        return ", ".join(_words(value, depth) for value in values[:_MAX_ELEMENTS])
    return _words(values, depth)


def _words(value: Any, depth: int) -> str:
    try:
        return _describe(value, depth + 1) if depth < _MAX_DEPTH else "..."
    except Exception:  # An object that cannot be looked at.
        return type(value).__name__


def _describe(value: Any, depth: int) -> str:
    kind = type(value)
    if isinstance(value, (str, bytes, int, float, complex, enum.Enum)) or value is None:
        return repr(value) if isinstance(value, (str, bytes)) else str(value)
    if isinstance(value, dict):
        return f"{{{_arguments(dict(value), depth)}}}"
    if isinstance(value, (list, tuple)):
        return f"({_arguments(list(value), depth)})"
    if isinstance(value, (set, frozenset)):
        return f"{{{', '.join(sorted(_words(member, depth) for member in value))}}}"
    if isinstance(value, functools.partial):
        given = [_arguments(each, depth) for each in (value.args, value.keywords) if each]
        return f"{_words(value.func, depth)}({', '.join(given)})"
    if kind.__name__ in ("ndarray", "ArrayImpl"):  # Its elements are often random.
        return f"{value.dtype}{list(value.shape)}"
    return _name_of(value, depth)


def _name_of(value: Any, depth: int) -> str:
    name = getattr(value, "__name__", None)
    if name == "<lambda>" and isinstance(value, types.FunctionType):
        code = value.__code__
        constants = [each for each in code.co_consts if isinstance(each, (int, float, str))]
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return f"lambda({_arguments([*code.co_names, *constants, *captured], depth)})"
    if isinstance(name, str):
        return name
    if type(value).__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
        return f"{type(value).__name__}({_arguments(getattr(value, '__dict__', {}), depth)})"
    return str(value) if type(value).__module__.startswith("numpy") else repr(value)
