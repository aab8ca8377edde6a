"""Where the checks find their files. It is imported before the bundle is on the path."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROGRAMS = HERE / "programs"
BUNDLE = ROOT / ".hardware-bundle"
PYTHON = "3.12"  # The bundle's compiled packages are for this version.
