"""`jaxci lock`: resolves the tools in `jaxci.toml` and writes their lock files."""

import sys
from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.toolchain import lockfiles
from jaxci.toolchain.tools import channel
from jaxci.toolchain.uv import run_uv

_WHEEL_PLATFORMS = {"linux-64": "x86_64-manylinux_2_28", "linux-aarch64": "aarch64-manylinux_2_28"}


def refresh_locks(config: Config) -> list[Path]:
    """Returns the files that changed. Nothing is written unless everything resolves."""
    locks = {**_conda_locks(config), **_requirements_locks(config)}
    if not locks:
        raise UsageError("jaxci.toml declares no tools.", "List them under [toolchain].")
    lockfiles.lock_directory(config).mkdir(parents=True, exist_ok=True)
    changed = [p for p, text in locks.items() if not p.exists() or lockfiles.read_lock(p) != text]
    for path in changed:
        write_atomically(path, locks[path])
    return changed


def _conda_locks(config: Config) -> dict[Path, str]:
    toolchain = config.project.toolchain
    pythons = {f"python-{version}": (f"python={version}",) for version in toolchain.python_versions}
    locks = {}
    for tool, specs in {**toolchain.conda, **pythons}.items():
        notify(f"resolving {tool}")
        packages = channel(config).solve(specs)
        locks[lockfiles.conda_lock(config, tool)] = lockfiles.format_packages(packages)
    return locks


def _requirements_locks(config: Config) -> dict[Path, str]:
    toolchain = config.project.toolchain
    locks = {}
    for python in toolchain.python_versions:
        for cuda in (None, *toolchain.cuda_versions):
            path = lockfiles.requirements_lock(config, python, cuda)
            locks[path] = _resolve(config, path.name, python, toolchain.requirements_for(cuda))
    return locks


def _resolve(config: Config, name: str, python: str, requirements: Sequence[str]) -> str:
    notify(f"resolving {name}")
    platform = _WHEEL_PLATFORMS.get(lockfiles.host_platform(), "linux")
    target = [f"--python={sys.executable}", f"--python-version={python}"]
    style = ["--quiet", "--generate-hashes", "--no-header", "--no-annotate", "--only-binary=:all:"]
    command = ["pip", "compile", "-", *target, f"--python-platform={platform}", *style]
    return lockfiles.HEADER + run_uv(config, command, f"resolve {name}", "\n".join(requirements))
