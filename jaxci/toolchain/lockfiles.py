"""Lock files: conda packages by file name and hash, and Python requirements with hashes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import MachineError, UsageError
from jaxci.text import content_lines, read_text

HEADER = "# Made by `jaxci lock`; do not edit.\n"
# Stands for the install path inside installed files. The tools find their parts relative to
# themselves, and a constant makes the files, and so Bazel's cache keys, the same everywhere.
NEUTRAL_PREFIX = "/nonexistent/jaxci"
_LINE = re.compile(r"([\w-]+)/([\w.+-]+-[\w.+!]+-[\w.+]+\.(?:conda|tar\.bz2))\s+([0-9a-f]{64})")


class Package(NamedTuple):
    subdir: str
    file_name: str
    sha256: str

    def identity(self) -> tuple[str, str, str]:
        stem = self.file_name.removesuffix(".conda").removesuffix(".tar.bz2")
        name, version, build = stem.rsplit("-", 2)
        return name, version, build


def host_platform() -> str:
    machine = os.uname().machine
    return "linux-64" if machine == "x86_64" else f"linux-{machine}"


def lock_directory(config: Config) -> Path:
    return config.root / config.project.toolchain.locks


def conda_lock(config: Config, tool: str) -> Path:
    return lock_directory(config) / f"{tool}.lock"


def requirements_lock(config: Config, python: str, cuda: str | None) -> Path:
    return lock_directory(config) / f"requirements-{python}{f'-cuda{cuda}' if cuda else ''}.lock"


def build_lock(config: Config, artifact: str, python: str) -> Path:
    return lock_directory(config) / f"build-{artifact}-{python}.lock"


def format_packages(packages: Sequence[Package]) -> str:
    return HEADER + "".join(f"{p.subdir}/{p.file_name} {p.sha256}\n" for p in packages)


def read_lock(path: Path) -> str:
    if not path.is_file():
        raise UsageError(
            f"There is no lock file {path}.",
            "Declare the tool under [toolchain] in jaxci.toml, and run `jaxci lock`.",
        )
    return read_text(path)


def read_packages(path: Path) -> list[Package]:
    packages = []
    for number, line in content_lines(read_lock(path)):
        match = _LINE.fullmatch(line)
        if not match:
            raise UsageError(
                f"{path}, line {number}, is not `platform/file sha256`.", "Run `jaxci lock`."
            )
        packages.append(Package(match[1], match[2], match[3]))
    if not packages:
        raise UsageError(f"{path} lists no packages.", "Run `jaxci lock`.")
    if foreign := {p.subdir for p in packages} - {"noarch", host_platform()}:
        raise MachineError(
            f"{path} is for {min(foreign)}, and this machine is {host_platform()}.",
            "Use such a machine, or run `jaxci lock` on this one.",
        )
    return packages


def packages_in(text: str) -> list[Package]:
    """The packages on the well-formed lines, so that `jaxci lock` can repair a damaged file."""
    return [Package(*match) for match in _LINE.findall(text)]


def pinned_versions(path: Path) -> dict[str, str]:
    """The version of each Python package in a requirements lock."""
    return pins_in(read_lock(path))


def pins_in(text: str) -> dict[str, str]:
    return dict(re.findall(r"^\s*([\w.-]+)==([^\s;\\]+)", text, re.MULTILINE))


def require_requirements(config: Config, python: str, cuda: str | None) -> None:
    """Raises if the Python lock file does not satisfy the requirements in jaxci.toml."""
    wanted = config.project.toolchain.requirements_for(cuda)
    require_pins(requirements_lock(config, python, cuda), wanted, python, "jaxci.toml")


def require_pins(path: Path, requirements: Sequence[str], python: str, source: str) -> None:
    """Raises if a lock file does not satisfy the requirements that the file `source` has."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    pins = {canonicalize_name(name): pin for name, pin in pinned_versions(path).items()}
    for text in requirements:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            problem = f"{source} requires {text!r}, which is not a valid requirement."
            raise UsageError(problem, "Write it as pip does, such as einops>=0.8.") from None
        versions = {"python_version": python, "python_full_version": f"{python}.0"}
        if wanted.url or (wanted.marker and not wanted.marker.evaluate(versions)):
            continue
        pin = pins.get(canonicalize_name(wanted.name))
        if pin is None or not wanted.specifier.contains(pin, prereleases=True):
            raise _out_of_date(path, source, text, pin)


def require_packages(config: Config, tool: str) -> None:
    """Raises if a conda lock file does not satisfy jaxci.toml. Only `=` and `==` are checked."""
    path = conda_lock(config, tool)
    locked = {name: version for name, version, _ in map(Package.identity, read_packages(path))}
    for spec in config.project.toolchain.conda.get(tool, ()):
        match = re.match(r"(?:.*::)?\s*([\w.-]*)(?:\s*==?\s*([0-9.]*[0-9])(?:\.?\*)?\s*$)?", spec)
        assert match
        version = locked.get(match[1].lower())
        if version is None or (match[2] and not f"{version}.0.0.".startswith(f"{match[2]}.")):
            raise _out_of_date(path, "jaxci.toml", spec, version)


def _out_of_date(path: Path, source: str, wanted: str, locked: str | None) -> UsageError:
    return UsageError(
        f"{path} is out of date: {source} requires {wanted}, and it has {locked or 'none'}.",
        "Run `jaxci lock`.",
    )
