"""Installing jaxci as its users do."""

import shutil
import subprocess
import sys

from support.processes import clean_environment
from support.workspaces import copy_repository


def uv(*arguments):
    environment = {"UV_SYSTEM_CERTS": "1", **clean_environment()}
    if index := environment.get("PIP_INDEX_URL"):
        environment.setdefault("UV_DEFAULT_INDEX", index)
    subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], env=environment, check=True)


def install_jaxci(venv, scratch, source="wheel"):
    """Makes a virtual environment with jaxci, from a "wheel" or from "git", and no checkout."""
    checkout = copy_repository(scratch / "checkout")
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", scratch, checkout)
        (requirement,) = scratch.glob("*.whl")
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--compile-bytecode", "--python", venv, requirement)
    shutil.rmtree(checkout)
