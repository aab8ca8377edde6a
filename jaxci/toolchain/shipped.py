"""Locates the Starlark rules and lock files that ship with jaxci, and jaxci's own command."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from jaxci.cli.main import main; main()"


def directory() -> Path:
    """Returns the parent of `rules`, `standins` and `locks`, which in a checkout is tools/."""
    return _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent / "tools"


def own_command() -> list[str]:
    return [sys.executable, "-c", _START, str(_PACKAGE.parent)]
