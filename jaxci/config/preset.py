"""Presets: what `jaxci.toml` would say in the projects that jaxci knows."""

import os
import shutil
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.text import read_text

_Table = dict[str, Any]
NAMES = ("jax", "xla")
# The PATH that Bazel gives its actions under --incompatible_strict_action_env.
_STRICT_PATH = "/bin:/usr/bin:/usr/local/bin"


class Facts(NamedTuple):
    """The settings that a `when` block can depend on."""

    cuda_version: str = "12"
    artifact_type: str = "default"
    build_jaxlib: str = "true"
    build_jax: str = "true"
    machine: str = os.uname().machine


DEFAULT_FACTS = Facts()
_CONDITIONS = ("file", "has", "lacks", "on_strict_path", *Facts._fields)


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
        if _holds(block, root, facts):
            table = merge(table, {k: v for k, v in block.items() if k not in _CONDITIONS})
    return table


def _holds(block: _Table, root: Path, facts: Facts) -> bool:
    """A block may give one value of a fact, or a list of them."""
    for key, value in facts._asdict().items():
        wanted = block.get(key, value)
        if value not in (wanted if isinstance(wanted, list) else [wanted]):
            return False
    if "on_strict_path" in block and not shutil.which(block["on_strict_path"], path=_STRICT_PATH):
        return False
    path = root / block.get("file", "")
    text = read_text(path) if path.is_file() else ""
    return block.get("has", "") in text and not ("lacks" in block and block["lacks"] in text)


def merge(base: _Table, more: _Table, replaced: tuple[str, ...] = ()) -> _Table:
    """Merges tables and appends lists, except that the lists named in `replaced` are replaced."""
    merged = dict(base)
    for key, value in more.items():
        if isinstance(value, dict) and key in base:
            merged[key] = merge(base[key], value, replaced)
        elif isinstance(value, list) and key in base and key not in replaced:
            merged[key] = [*base[key], *value]
        else:
            merged[key] = value
    return merged
