"""A signature of each test's parameters, which is equal in two processes if they are.

An id such as `test_op3` means "the fourth", and that is another case wherever the order differs.
"""

import functools
import os
import re
import sys
import types
import zlib
from itertools import islice
from typing import Any

import pytest

_MAX_DEPTH = 6
_MAX_ELEMENTS = 200
_MAX_TEXT = 4096
_SMALLEST_ADDRESS = 1 << 44
# What differs from process to process and means nothing: addresses, mock ids, temporary names.
PROCESS_SPECIFIC = re.compile(r"\b0x[0-9a-fA-F]{6,}|\bid='\d+'|(?<=/)tmp\w{8}\b")
ABSL_PARAMETERS = "testcase_params"


def signatures_of(items: list[pytest.Item], root: str) -> dict[str, list[int]]:
    """For each test: `signatures`, without the elements of arrays, and `samples`, with them.

    Tests often take arrays of unseeded random numbers, as some of JAX's own do. Those may differ
    from process to process, as long as no test gets another's.
    """
    plain = _Signatures(root, with_elements=False)
    signatures = list(map(plain.of, items))
    samples = list(map(_Signatures(root, with_elements=True).of, items)) if plain.saw_array else []
    return {"signatures": signatures, "samples": samples}


class _Signatures:
    """Use one for a single collection, since it remembers objects by their identity."""

    def __init__(self, root: str, with_elements: bool) -> None:
        self.saw_array = False
        self._with_elements = with_elements
        self._local_paths = [os.environ.get("TEST_TMPDIR") or root, root, sys.prefix]
        self._known: dict[tuple[int, int, bool], tuple[object, int]] = {}

    def of(self, item: pytest.Item) -> int:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        # absl and generated tests keep their parameters in the function's closure.
        owner, name = getattr(item.parent, "_obj", None), getattr(item, "originalname", "")
        function = getattr(owner, name, None) if owner and name else None
        return self._hash(f"{self._of(parameters, 0, True)} {self._of(function, 0, False)}")

    def _hash(self, text: str) -> int:
        return zlib.crc32(text.encode(errors="replace"))

    def _of(self, value: Any, depth: int, is_parameter: bool) -> int:
        key = id(value), depth, is_parameter
        if key not in self._known:
            try:
                text = self._describe(value, depth + 1, is_parameter)
            except Exception:  # An object that cannot be looked at is the same everywhere.
                text = ""
            self._known[key] = value, self._hash(text)
        return self._known[key][1]

    def _describe(self, value: Any, depth: int, is_parameter: bool) -> str:
        kind = type(value)
        if kind is int and _SMALLEST_ADDRESS < value < _SMALLEST_ADDRESS << 3 and not is_parameter:
            return "an address"
        if issubclass(kind, (type, types.ModuleType)):
            return str(getattr(value, "__qualname__", value.__name__))
        if issubclass(kind, types.FunctionType):
            return self._describe_function(value, depth, is_parameter)
        if (parts := _parts_of(value, is_parameter)) is None:
            return self._normalised(self._text_of(value))
        found = [self._of(part, depth, is_parameter) for part in parts if depth <= _MAX_DEPTH]
        is_unordered = issubclass(kind, (set, frozenset, dict))
        return f"{kind.__name__} {sorted(found) if is_unordered else found}"

    def _describe_function(self, function: Any, depth: int, is_parameter: bool) -> str:
        code = function.__code__
        found = [code.co_name, function.__qualname__, code.co_code, code.co_names]
        found.append([c for c in code.co_consts if isinstance(c, (int, float, str))])
        if depth <= _MAX_DEPTH:
            defaults = function.__defaults__, function.__kwdefaults__
            found.append(self._of(defaults, depth, is_parameter) if any(defaults) else None)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                if name == ABSL_PARAMETERS:
                    found.append(self._of(cell.cell_contents, 0, True))
                elif name != "__class__":
                    found.append(self._of(cell.cell_contents, depth, is_parameter))
        return repr(found)

    def _text_of(self, value: Any) -> str:
        if type(value).__name__ not in ("ndarray", "ArrayImpl"):
            return repr(value)
        self.saw_array = True
        if not self._with_elements or value.dtype.hasobject:
            return f"{value.dtype} {value.shape}"
        elements = value.__array__().flat[:_MAX_TEXT].tobytes()
        return f"{value.dtype} {value.shape} {zlib.crc32(elements)}"

    def _normalised(self, text: str) -> str:
        for path in self._local_paths:
            text = text.replace(path, "")
        return PROCESS_SPECIFIC.sub("", text)[:_MAX_TEXT]


def _parts_of(value: Any, is_parameter: bool) -> list[Any] | None:
    """The values that this one consists of, or None if its repr is to be used."""
    kind = type(value)
    if issubclass(kind, (list, tuple)):
        return list(islice(value, _MAX_ELEMENTS))
    if issubclass(kind, (set, frozenset, dict)):
        members = value.items() if isinstance(value, dict) else value
        return list(members) if len(value) <= _MAX_ELEMENTS else [len(value)]
    if issubclass(kind, functools.partial):
        return [value.func, value.args, value.keywords]
    if issubclass(kind, types.MethodType):
        return [value.__func__, value.__self__]
    has_no_repr = kind.__repr__ is object.__repr__  # type: ignore[comparison-overlap]
    if has_no_repr and is_parameter:
        slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
        return [kind, getattr(value, "__dict__", None), *slots]
    return None
