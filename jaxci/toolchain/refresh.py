"""`jaxci lock`: resolves the tools in `jaxci.toml` and writes their lock files."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import replace_together
from jaxci.host.listener import notify
from jaxci.text import read_text
from jaxci.toolchain import lockfiles
from jaxci.toolchain.pyproject import build_requirements
from jaxci.toolchain.python import choose_version
from jaxci.toolchain.tools import channel
from jaxci.toolchain.uv import run_uv

_WHEEL_PLATFORMS = {"linux-64": "x86_64-manylinux_2_28", "linux-aarch64": "aarch64-manylinux_2_28"}


class Upgrade(NamedTuple):
    """Which locked versions to give up for the newest. The others stay if they can."""

    everything: bool = False
    packages: tuple[str, ...] = ()

    def includes(self, name: str) -> bool:
        return self.everything or canonicalize_name(name) in map(canonicalize_name, self.packages)


def refresh_locks(config: Config, upgrade: Upgrade) -> list[Path]:
    """Returns the files that changed. Nothing is written unless everything resolves."""
    locks = _conda_locks(config, upgrade) | _requirements_locks(config, upgrade)
    locks |= _build_locks(config, upgrade)
    if not locks:
        raise UsageError("jaxci.toml declares no tools.", "List them under [toolchain].")
    _require_known(upgrade, "".join(locks.values()))
    lockfiles.lock_directory(config).mkdir(parents=True, exist_ok=True)
    changed = [
        p for p, text in locks.items() if not p.exists() or _words(_existing(p)) != _words(text)
    ]
    replace_together({path: locks[path].encode() for path in changed})
    return changed


def _existing(path: Path) -> str:
    return read_text(path) if path.exists() else ""


def _words(text: str) -> list[str]:
    return [word for line in text.splitlines() for word in line.partition("#")[0].split()]


def _require_known(upgrade: Upgrade, locks: str) -> None:
    names = [*lockfiles.pins_in(locks), *(p.identity()[0] for p in lockfiles.packages_in(locks))]
    for package in upgrade.packages:
        if canonicalize_name(package) not in map(canonicalize_name, names):
            raise UsageError(
                f"No lock file has a package named {package}.",
                "Give --upgrade-package a name from one of them, without a version.",
            )


def _conda_locks(config: Config, upgrade: Upgrade) -> dict[Path, str]:
    toolchain = config.project.toolchain
    pythons = {f"python-{version}": (f"python={version}",) for version in toolchain.python_versions}
    locks = {}
    for tool, specs in {**toolchain.conda, **pythons}.items():
        notify(f"resolving {tool}")
        path = lockfiles.conda_lock(config, tool)
        locked = lockfiles.packages_in(_existing(path))
        kept = [package for package in locked if not upgrade.includes(package.identity()[0])]
        locks[path] = lockfiles.format_packages(channel(config).solve(specs, kept))
    return locks


def _requirements_locks(config: Config, upgrade: Upgrade) -> dict[Path, str]:
    toolchain = config.project.toolchain
    locks: dict[Path, str] = {}
    for python in toolchain.python_versions:
        plain = lockfiles.requirements_lock(config, python, None)
        for cuda in (None, *toolchain.cuda_versions):
            path = lockfiles.requirements_lock(config, python, cuda)
            # A new CUDA version starts from the versions that the CPU tests use.
            previous = _existing(path) or locks.get(plain, "")
            wanted = toolchain.requirements_for(cuda)
            locks[path] = _resolve(config, path.name, python, wanted, previous, upgrade)
    return locks


def _build_locks(config: Config, upgrade: Upgrade) -> dict[Path, str]:
    locks = {}
    for artifact in config.project.wheels.projects():
        wanted = build_requirements(config, artifact)
        for python in config.project.toolchain.python_versions or [choose_version(config)]:
            path = lockfiles.build_lock(config, artifact, python)
            locks[path] = _resolve(config, path.name, python, wanted, _existing(path), upgrade)
    return locks


def _resolve(
    config: Config,
    name: str,
    python: str,
    requirements: Sequence[str],
    previous: str,
    upgrade: Upgrade,
) -> str:
    notify(f"resolving {name}")
    platform = _WHEEL_PLATFORMS.get(lockfiles.host_platform(), "linux")
    target = [f"--python={sys.executable}", f"--python-version={python}"]
    style = ["--quiet", "--generate-hashes", "--no-header", "--no-annotate", "--only-binary=:all:"]
    command = ["pip", "compile", "-", *target, f"--python-platform={platform}", *style]
    command += [
        f"--upgrade-package={p}" for p in lockfiles.pins_in(previous) if upgrade.includes(p)
    ]
    with Cache(config.settings.cache_dir).scratch() as directory:
        # uv prefers the versions and hashes that its output file already has.
        output = directory / "requirements.txt"
        if not upgrade.everything:
            output.write_text("".join(f"{line.strip()}\n" for line in previous.splitlines()))
        command.append(f"--output-file={output}")
        run_uv(config, command, f"resolve {name}", "\n".join(requirements))
        return lockfiles.HEADER + output.read_text()
