"""Builds the native code of a side that Bazel does not build."""

import shutil
from pathlib import Path

from jaxci.bench.session import BenchSession
from jaxci.config.load import Config
from jaxci.config.project import is_workspace
from jaxci.config.settings import without_secrets
from jaxci.host.listener import notify
from jaxci.toolchain.pyproject import is_python_project, only_configures_tools
from jaxci.toolchain.uv import uv_environment, uv_program
from jaxci.wheels.build_log import run_logged

INSTALLED = ".jaxci-installed"  # In the side's tree, where its Python files also look for modules.
_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f90")


def build_side(name: str, checkout: Config, python: str, session: BenchSession) -> None:
    """Runs `bench.build`. Without one, a PEP 517 project with native sources is installed."""
    root, script = checkout.root, checkout.project.bench.build
    if script:
        command = ["bash", "-ec", script]
        environment = {**checkout.environment, "JAXCI_PYTHON": python}
    elif script is None and _needs_building(root):
        options = [
            "--no-deps",
            "--reinstall",
            "--python",
            python,
            "--target",
            str(root / INSTALLED),
        ]
        command = [uv_program(), "pip", "install", *options, str(root)]
        environment = uv_environment(checkout)
    else:
        return
    notify(f"building the {name} side")
    log = session.log_of(f"{name} build")
    run_logged(f"The {name} side's build", command, without_secrets(environment), root, log)
    _complete_packages(checkout)


def _needs_building(root: Path) -> bool:
    if is_workspace(root) or not is_python_project(root) or only_configures_tools(root):
        return False
    return any(path.suffix in _NATIVE_SOURCES for path in root.rglob("*"))


def _complete_packages(checkout: Config) -> None:
    """Copies what was built into the source packages, which Python and pytest would find first."""
    installed = checkout.root / INSTALLED
    for folder in checkout.project.bench.python_path:
        for package in installed.glob("*/"):
            if (source := checkout.root / folder / package.name).is_dir():
                shutil.copytree(package, source, dirs_exist_ok=True)
