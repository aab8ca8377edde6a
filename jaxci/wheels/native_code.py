"""Builds the native code of a comparison's side that Bazel does not build."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from jaxci.config.load import Config
from jaxci.config.project import is_workspace
from jaxci.config.settings import without_secrets
from jaxci.host.listener import notify
from jaxci.job.user_files import INSTALLED
from jaxci.toolchain.uv import uv_environment, uv_program
from jaxci.wheels.build_log import run_logged

_BUILDS_NATIVE_CODE = re.compile(r"ext[_-]modules|scikit_build_core|skbuild|mesonpy|maturin")


def build_side(name: str, checkout: Config, python: str, log_of: Callable[[str], Path]) -> None:
    """Runs `bench.build`. Without one, a PEP 517 project with native code is installed."""
    root, script = checkout.root, checkout.project.bench.build
    if script:
        command = ["bash", "-ec", script]
        environment = {**checkout.environment, "JAXCI_PYTHON": python}
    elif script is None and _needs_building(root):
        target = str(root / INSTALLED)
        options = ["--no-deps", "--reinstall", "--python", python, "--target", target]
        command = [uv_program(), "pip", "install", *options, str(root)]
        environment = uv_environment(checkout)
    else:
        return
    notify(f"building the {name} side")
    log = log_of(f"{name} build")
    run_logged(f"The {name} side's build", command, without_secrets(environment), root, log)
    _complete_packages(checkout)


def _needs_building(root: Path) -> bool:
    files = [root / name for name in ("pyproject.toml", "setup.py")]
    text = "".join(path.read_text(errors="replace") for path in files if path.is_file())
    return bool(_BUILDS_NATIVE_CODE.search(text)) and not is_workspace(root)


def _complete_packages(checkout: Config) -> None:
    """Copies what was built into the source packages, which Python and pytest would find first."""
    installed = checkout.root / INSTALLED
    for folder in checkout.project.bench.python_path:
        for package in installed.glob("*/"):
            if (source := checkout.root / folder / package.name).is_dir():
                shutil.copytree(package, source, dirs_exist_ok=True)
