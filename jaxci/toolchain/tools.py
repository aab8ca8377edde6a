"""Installs conda tools from their lock files."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import link_tree, write_atomically
from jaxci.toolchain import shipped
from jaxci.toolchain.lockfiles import (
    NEUTRAL_PREFIX,
    conda_lock,
    format_packages,
    read_packages,
    require_packages,
)

if TYPE_CHECKING:
    from jaxci.toolchain.conda import CondaChannel

_FILES_WITH_PATHS = ("*/pkgconfig/*.pc", "**/*.cmake", "bin/*-config")


class InstalledTool(NamedTuple):
    prefix: Path
    lock: Path


def channel(config: Config) -> "CondaChannel":
    from jaxci.toolchain.conda import CondaChannel

    return CondaChannel(config.settings.conda_channel, Cache(config.settings.cache_dir))


def install_tool(config: Config, tool: str) -> Path:
    """Installs a tool into the cache if it is not there yet, and returns its prefix."""
    require_packages(config, tool)
    return _install(config, tool, conda_lock(config, tool))


def install_own_or_shipped(config: Config, tool: str) -> InstalledTool:
    """Installs a tool from the project's lock file, or else from the one that comes with jaxci."""
    toolchain, own = config.project.toolchain, conda_lock(config, tool)
    declared = [*toolchain.conda, *(f"python-{version}" for version in toolchain.python_versions)]
    if tool in declared:
        return InstalledTool(install_tool(config, tool), own)
    lock = shipped.directory() / "locks" / own.name
    if not lock.is_file():
        raise UsageError(
            f"Neither this project nor jaxci has a lock file for {tool}.",
            "Declare it under [toolchain] in jaxci.toml, and run `jaxci lock`.",
        )
    return InstalledTool(_install(config, tool, lock), lock)


def with_real_paths(config: Config, prefix: Path) -> Path:
    """A copy of a tool in which the files for pkg-config and CMake say where it really is."""
    cache, name = Cache(config.settings.cache_dir), f"{prefix.name}-located"
    neutral, real = NEUTRAL_PREFIX.encode(), bytes(cache.entry_path(name, str(prefix)))

    def build(copy: Path) -> None:
        link_tree(prefix, copy)
        for path in [path for pattern in _FILES_WITH_PATHS for path in copy.glob(pattern)]:
            data = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
            if neutral in data and b"\0" not in data:
                write_atomically(path, data.replace(neutral, real))

    return cache.entry(name, str(prefix), build)


def _install(config: Config, tool: str, lock: Path) -> Path:
    packages = read_packages(lock)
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
