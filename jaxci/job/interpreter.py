"""The Python that a suite runs in: a named one, the hermetic one, or a clean environment."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.config.load import Config
from jaxci.devices.vendors import VENDORS
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import current_listener, notify
from jaxci.host.locks import locked
from jaxci.job.sources import copy_sources
from jaxci.model import Accelerator
from jaxci.toolchain.pyproject import is_python_project, only_configures_tools
from jaxci.toolchain.python import choose_version, install_python, locked_requirements
from jaxci.toolchain.uv import run_uv

_IN_THE_PROJECT = re.compile(r"\.($|[/\[])")


def choose_python(config: Config, named: str | None, accelerator: Accelerator | None) -> str:
    name = named or config.settings.python
    if not name and config.project.toolchain.python_versions:
        cuda = config.settings.cuda_version if accelerator is Accelerator.CUDA else None
        return str(install_python(config, choose_version(config), cuda) / "bin" / "python3")
    program = shutil.which(
        os.path.expanduser(name or "python3"), path=config.environment.get("PATH")
    )
    if not program:
        raise UsageError(f"{name or 'python3'} is not a program.", "Name a Python with --python.")
    return os.path.abspath(program)  # Not resolved: that would leave a virtual environment.


def fresh_environment(
    config: Config,
    base: str,
    accelerator: Accelerator | None,
    directory: Path,
    wheels: Sequence[Path] = (),
) -> str:
    """A new virtual environment with JAX, pytest and the project. Returns its interpreter."""
    wanted = ["pytest", *config.project.suite.requirements]
    wanted += (
        _with_pinned_jax(config, accelerator, wheels)
        if wheels
        else jax_requirements(config, accelerator)
    )
    python = str(directory / "bin" / "python")
    run_uv(config, ["venv", "--quiet", "--python", base, directory], "make an environment")
    if wheels:
        notify("the wheels stand for the project, so its source is not installed")
    elif only_configures_tools(config.root):
        notify("pyproject.toml declares no project, so tests import from the source tree")
    elif is_python_project(config.root):
        wanted.append(".")
    else:
        notify(
            f"{config.root} has no pyproject.toml or setup.py, so there is no project to install"
        )
    # In one step, so that the project's own requirements cannot replace the JAX that was named.
    options = ["--quiet", "--compile-bytecode", "--reinstall", "--python", python]
    names = (config.root.name if name == "." else os.path.basename(name) for name in wanted)
    notify(f"installing {' '.join(names)}")
    with _from_a_copy(config, wanted) as requirements:
        run_uv(config, ["pip", "install", *options, *requirements], "install JAX and the project")
    packages = run_uv(config, ["pip", "list", "--quiet", "--python", python], "list the packages")
    current_listener().output(packages.removesuffix("\n"))
    return python


def fresh_variables(config: Config, wheels: Sequence[Path]) -> dict[str, str]:
    """Variables that make tests import the installed project, and keep pytest out of its source."""
    caches = Cache(config.settings.cache_dir).directory("pytest") / digest(str(config.root))
    # pytest puts .pytest_cache there. `-o cache_dir` would be an error without that plugin.
    variables = {"PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": "1", "TOX_ENV_DIR": str(caches)}
    if not wheels and only_configures_tools(config.root):
        variables["PYTHONPATH"] = str(config.root)
    return variables


@contextmanager
def _from_a_copy(config: Config, requirements: list[str]) -> Iterator[list[str]]:
    """Points requirements such as `.[test]` to a copy, since a build writes into its source."""
    if not any(map(_IN_THE_PROJECT.match, requirements)):
        yield requirements
        return
    # The same path each time: it gets into native code, by whose hash --resume knows a build.
    copy = Cache(config.settings.cache_dir).directory("sources") / digest(str(config.root))
    with locked(copy.with_suffix(".lock"), f"another jaxci to install {config.root}"):
        shutil.rmtree(copy, ignore_errors=True)
        try:
            project = copy_sources(config, config.root, copy, with_ignored=True)
            yield [f"{project}{r[1:]}" if _IN_THE_PROJECT.match(r) else r for r in requirements]
        finally:
            shutil.rmtree(copy, ignore_errors=True)


def _with_pinned_jax(
    config: Config, accelerator: Accelerator | None, wheels: Sequence[Path]
) -> list[str]:
    if config.settings.jax_version not in (None, "wheels"):  # As a matrix or a bisection sets it.
        return [*jax_requirements(config, accelerator), *map(str, wheels)]
    replaced = [path.name.partition("-")[0] for path in wheels]
    pins = locked_requirements(config, choose_version(config), replaced)
    pinned = [pin for pin in pins if pin.startswith("jax==")]
    return [jax_with_extra(config, accelerator), *pinned, *map(str, wheels)]


def jax_with_extra(config: Config, accelerator: Accelerator | None) -> str:
    extra = VENDORS[accelerator].jax_extra if accelerator and accelerator in VENDORS else ""
    return f"jax[{extra.format(cuda_version=config.settings.cuda_version)}]" if extra else "jax"


def jax_requirements(config: Config, accelerator: Accelerator | None) -> Sequence[str]:
    settings = config.settings
    version = settings.jax_version or ("wheels" if settings.output_dir else "latest")
    jax = jax_with_extra(config, accelerator)
    if version != "wheels":
        return [jax if version == "latest" else f"{jax}=={version}"]
    directory = settings.output_dir or config.root / "dist"
    wheels = sorted(map(str, directory.glob("jax*.whl")))
    if not any(Path(wheel).name.startswith(("jax-", "jaxlib-")) for wheel in wheels):
        raise UsageError(
            f"{directory} has no wheel of jax or jaxlib.",
            "Set JAXCI_OUTPUT_DIR to where they are, or JAXCI_JAX_VERSION to a release.",
        )
    return [jax, *wheels]
