"""Finds the PEP 517 project of an artifact, and reads what its build requires."""

from pathlib import Path

from msgspec import Struct, field

from jaxci.config.load import Config
from jaxci.config.project import load_table
from jaxci.errors import UsageError


class _BuildSystem(Struct, frozen=True):
    requires: tuple[str, ...] = ("setuptools>=40.8.0",)  # What installers assume.


class _Pyproject(Struct, frozen=True):
    build_system: _BuildSystem = field(default=_BuildSystem(), name="build-system")


class _Packaging(Struct, frozen=True, rename="kebab"):
    project: object = None
    build_system: object = None


def is_python_project(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("pyproject.toml", "setup.py"))


def only_configures_tools(directory: Path) -> bool:
    """Whether its pyproject.toml is there for pytest and the like, with no package to build."""
    path = directory / "pyproject.toml"
    # setuptools can find a package from any of these alone.
    if not path.is_file() or any(
        (directory / n).exists() for n in ("setup.py", "setup.cfg", "src")
    ):
        return False
    return load_table(path, _Packaging) == _Packaging()


def project_directory(config: Config, artifact: str) -> Path:
    directory = (config.root / config.project.wheels.artifacts[artifact].project).resolve()
    advice = f"Correct `project` of the artifact {artifact}, which is relative to jaxci.toml."
    if not directory.is_relative_to(config.root):  # The manifest's commit would not describe it.
        raise UsageError(f"{directory} is outside {config.root}.", advice)
    if not is_python_project(directory):
        raise UsageError(f"There is no pyproject.toml or setup.py in {directory}.", advice)
    return directory


def build_requirements(config: Config, artifact: str) -> tuple[str, ...]:
    path = project_directory(config, artifact) / "pyproject.toml"
    return (load_table(path, _Pyproject) if path.exists() else _Pyproject()).build_system.requires
