"""The axes of a matrix, as `[matrix]` and `--axis` give them, and the cells that they span."""

import hashlib
import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

from jaxci.config import values
from jaxci.redaction import redacted_variables

MAX_CELLS = 256  # GitHub's limit too.
NAMED_RELEASES = ("oldest", "latest", "nightly")
PINNED = "pinned"  # As a value of the axis `xla`: the project's own.
OWN_AXES = ("jax", "python", "xla")


class Cell(NamedTuple):
    values: Mapping[str, str]  # By axis.

    @property
    def shown(self) -> dict[str, str]:
        """The values without credentials."""
        return redacted_variables(self.values)

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.shown.items())

    @property
    def slug(self) -> str:
        """A file name that is unique to this cell, and does not depend on the order of the axes."""
        pairs = sorted(self.shown.items())
        text = "_".join(f"{name}-{value}" for name, value in pairs)
        if len(text) <= 100 and all(re.fullmatch(r"[A-Za-z0-9.]*", value) for _, value in pairs):
            return text
        digest = hashlib.sha256(repr(pairs).encode()).hexdigest()[:8]
        return f"{re.sub(r'[^A-Za-z0-9._]+', '-', text)[:90]}-{digest}"


def cells_of(table: Mapping[str, Any]) -> list[Cell]:
    """Each combination of the axes that `exclude` leaves. Raises ValueError for a mistake."""
    axes = {name: _axis(name, given) for name, given in table.items() if name != "exclude"}
    if not axes:
        raise ValueError("a matrix needs an axis")
    exclusions = table.get("exclude", [])
    if not isinstance(exclusions, list) or not all(e and isinstance(e, dict) for e in exclusions):
        raise ValueError('`exclude` must be a list such as [{ jax = "oldest", python = "3.13" }]')
    if (count := math.prod(map(len, axes.values()))) > 16 * MAX_CELLS:
        raise _too_many(count)
    cells = [Cell(dict(zip(axes, chosen, strict=True))) for chosen in product(*axes.values())]
    for exclusion in exclusions:
        pairs = {name: text_of(name, value) for name, value in exclusion.items()}
        if wrong := [Cell({k: v}).label for k, v in pairs.items() if v not in axes.get(k, ())]:
            raise ValueError(f"an exclusion names {wrong[0]}, which is on no axis")
        cells = [cell for cell in cells if not pairs.items() <= cell.values.items()]
    if not cells:
        raise ValueError("the exclusions leave no cell")
    if len(cells) > MAX_CELLS:
        raise _too_many(len(cells))
    return cells


def text_of(name: str, value: object) -> str:
    """Converts a TOML value to the text of an environment variable."""
    if isinstance(value, int):
        return str(int(value))
    if not isinstance(value, str):
        raise ValueError(f"put the values of `{name}` in quotes, since TOML reads 3.10 as 3.1")
    return value.strip()


def _axis(name: str, given: object) -> list[str]:
    if name not in OWN_AXES and (
        name.lower() in OWN_AXES or not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name)
    ):
        raise ValueError(
            f"`{name[:60]}` is not an axis; use jax, python, xla or a variable in capitals"
        )
    if not isinstance(given, list) or not given:
        raise ValueError(f"the axis `{name}` must be a list of values")
    texts = [text_of(name, value) for value in given]
    if len({Cell({name: text}).label for text in texts}) < len(texts):
        raise ValueError(f"the axis `{name}` has a value twice, or two that differ in a credential")
    for text in texts:
        try:
            _check_value(name, text)
        except ValueError as expected:
            raise ValueError(f"{name}={text[:60]} is not {expected}") from None
    return texts


def _check_value(name: str, text: str) -> None:
    if name == "jax" and text not in NAMED_RELEASES:
        values.release(text)
    elif name == "python" and "/" not in text:
        values.python_version(text)
    elif name == "xla":
        values.revision(text)


def _too_many(count: int) -> ValueError:
    return ValueError(f"the matrix has {count} cells, and the limit is {MAX_CELLS}")
