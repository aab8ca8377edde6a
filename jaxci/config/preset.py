"""Presets: what `jaxci.toml` would say in the projects that jaxci knows."""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.text import read_text

_Table = dict[str, Any]
NAMES = ("jax", "xla")
_CONDITIONS = ("file", "has", "lacks", "cuda_version", "artifact_type")


class Facts(NamedTuple):
    """The settings that a `when` block can depend on."""

    cuda_version: str = "12"
    artifact_type: str = "default"


DEFAULT_FACTS = Facts()


def _read(name: str) -> _Table:
    return tomllib.loads((Path(__file__).with_name("presets") / f"{name}.toml").read_text())


def recognise(root: Path) -> str | None:
    for name in NAMES:
        if all(os.path.lexists(root / path) for path in _read(name)["recognised_by"]):
            return name
    return None


def preset_for(name: str, root: Path, facts: Facts) -> _Table:
    """The preset, with each of its `when` blocks that holds for this checkout."""
    table = _read(name)
    del table["recognised_by"]
    for block in table.pop("when", []):
        path = root / block.get("file", "")
        text = read_text(path) if path.is_file() else ""
        fits = block.get("has", "") in text and not ("lacks" in block and block["lacks"] in text)
        if fits and all(block.get(key, value) == value for key, value in facts._asdict().items()):
            table = merge(table, {k: v for k, v in block.items() if k not in _CONDITIONS})
    return table


def merge(base: _Table, more: _Table, replaced: tuple[str, ...] = ()) -> _Table:
    """Tables merge and lists grow, but for the keys in `replaced`."""
    merged = dict(base)
    for key, value in more.items():
        if isinstance(value, dict) and key in base:
            merged[key] = merge(base[key], value, replaced)
        elif isinstance(value, list) and key in base and key not in replaced:
            merged[key] = [*base[key], *value]
        else:
            merged[key] = value
    return merged
