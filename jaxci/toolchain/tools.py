"""Installs conda tools from their lock files."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxci.config.load import Config
from jaxci.host.cache import Cache
from jaxci.toolchain.lockfiles import conda_lock, format_packages, read_packages, require_packages

if TYPE_CHECKING:
    from jaxci.toolchain.conda import CondaChannel


def channel(config: Config) -> "CondaChannel":
    from jaxci.toolchain.conda import CondaChannel

    return CondaChannel(config.settings.conda_channel, Cache(config.settings.cache_dir))


def install_tool(config: Config, tool: str) -> Path:
    """Installs a tool into the cache if it is not there yet, and returns its prefix."""
    require_packages(config, tool)
    packages = read_packages(conda_lock(config, tool))
    return Cache(config.settings.cache_dir).entry(
        tool,
        format_packages(packages),
        lambda prefix: channel(config).install(tool, packages, prefix),
    )


def locked_program(config: Config, name: str) -> Path | None:
    """A program of the locked C++ toolchain, such as gcc, if the workspace locks one."""
    if "cc" not in config.project.toolchain.conda:
        return None
    return next(install_tool(config, "cc").glob(f"bin/*-conda-linux-gnu-{name}"), None)
