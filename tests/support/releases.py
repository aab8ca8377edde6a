"""A Python with another JAX than the locked one, for `tools/test --jax RELEASE`."""

from jaxci.config.load import load_config
from jaxci.job.variant import find_interpreter
from jaxci.model import Accelerator
from jaxci.results.envelope import Variant
from jaxci.toolchain.lockfiles import pinned_versions
from jaxci.toolchain.python import install_python
from jaxci.toolchain.uv import run_uv
from support import ROOT
from support.processes import clean_environment

PYTHON = "3.12"


def locked_release():
    return pinned_versions(ROOT / f"tools/locks/requirements-{PYTHON}.lock")["jax"]


def find_release(wanted):
    """The version that `latest` stands for, or else `wanted`."""
    if wanted != "latest":
        return wanted
    # For a Python of the future, so that a JAX which drops ours is an error and is not passed over.
    command = ["pip", "compile", "--quiet", "--no-deps", "--python-version=3.99"]
    command += ["--no-header", "--no-annotate", "-"]
    pin = run_uv(load_config(clean_environment(), ROOT), command, "find the newest jax", "jax")
    return pin.strip().removeprefix("jax==")


def python_with_jax(release, alone=False):
    """A cached environment with that release and, unless `alone`, the hermetic one's packages."""
    config = load_config(clean_environment(), ROOT)
    others = [name for name in config.project.toolchain.requirements if not name.startswith("jax=")]
    variant = Variant(jax=release, python=str(install_python(config, PYTHON, None) / "bin/python3"))
    return find_interpreter(config, config, variant, Accelerator.SIMULATED, [] if alone else others)
