"""The hermetic Python: a locked interpreter with locked packages."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import link_tree
from jaxci.host.listener import notify
from jaxci.host.process import Environment, capture
from jaxci.toolchain import lockfiles
from jaxci.toolchain.tools import channel
from jaxci.toolchain.uv import run_uv

_PRINT_NAME = (
    "import sys; print('python%d.%d' % sys.version_info[:2] + ('t' if 't' in sys.abiflags else ''))"
)


def choose_version(config: Config) -> str:
    """Returns the configured Python version, else the system's, else the nearest locked one."""
    own = config.project.toolchain.python_versions
    locked = own or _versions_of_lock_files(config)
    if requested := config.settings.python_version:
        if locked and not own:
            requested = re.sub(r"(t|-ft|-nogil)$", "-ft", requested)
        if locked and requested not in locked:
            more = ", or add it to jaxci.toml and run `jaxci lock`" if own else ""
            raise UsageError(
                f"JAXCI_HERMETIC_PYTHON_VERSION={requested} has no lock file.",
                f"Use {', '.join(locked)}{more}.",
            )
        return requested
    system = _system_version(config.environment)
    if not locked or system in locked:
        return system
    nearest = min(locked, key=lambda version: abs(_minor(version) - _minor(system)))
    notify(f"Python {system} has no lock file; using {nearest}")
    return nearest


def choose_versions(config: Config, requested: Sequence[str]) -> list[str]:
    """Checks a list of Python versions, and expands `all` to every locked one."""
    locked = config.project.toolchain.python_versions or _versions_of_lock_files(config)
    named = [v for word in requested for v in (locked if word == "all" else [word])]
    settings = [replace(config.settings, python_version=version) for version in named]
    chosen = [choose_version(config._replace(settings=one)) for one in settings]
    return list(dict.fromkeys(chosen)) or [choose_version(config)]


def python_of_version(config: Config, version: str) -> str:
    """Returns the path of that Python version: the hermetic one if locked, else from PATH."""
    if version in config.project.toolchain.python_versions:
        return str(install_python(config, version, None) / "bin" / "python3")
    name = f"python{version.replace('-ft', 't')}"
    for candidate in filter(None, (config.settings.python, name, "python3", sys.executable)):
        program = shutil.which(candidate, path=config.environment.get("PATH"))
        if (
            program
            and capture([program, "-c", _PRINT_NAME], config.environment, 60).stdout == f"{name}\n"
        ):
            return program
    raise UsageError(
        f"Found no {name} to test with.", "Put it on PATH, or name it in JAXCI_PYTHON."
    )


def locked_requirements(config: Config, version: str, but: Collection[str]) -> list[str]:
    """Returns the locked requirements not in `but`. Excluding jax or jaxlib excludes both."""
    if version not in config.project.toolchain.python_versions:
        return []
    excluded = {*but, *(("jax", "jaxlib") if {"jax", "jaxlib"} & {*but} else ())}
    pins = lockfiles.pinned_versions(lockfiles.requirements_lock(config, version, None))
    return [f"{name}=={pin}" for name, pin in pins.items() if name not in excluded]


def with_wheels(config: Config, prefix: Path, wheels: Mapping[str, str]) -> Path:
    """Returns a copy of a hermetic Python with `wheels` (path to checksum) installed."""

    def build(copy: Path) -> None:
        link_tree(prefix, copy)
        python = copy / "bin" / "python3"
        options = ["--python", str(python), "--no-deps", "--reinstall", "--no-cache"]
        run_uv(config, ["pip", "install", *options, *wheels], "install the wheels")
        _compile_bytecode(copy, python, config.environment, force=False)

    return Cache(config.settings.cache_dir).entry("python-wheels", repr((prefix, wheels)), build)


def _versions_of_lock_files(config: Config) -> list[str]:
    """Reads Python versions from the names of JAX's and XLA's lock files, such as 3_13_ft."""
    pattern = config.project.toolchain.python_locks
    names = glob.glob(pattern, root_dir=config.root) if pattern else []
    found = [match for name in names if (match := re.search(r"3_(\d+)(_ft)?\.", name))]
    return sorted((f"3.{m[1]}{'-ft' if m[2] else ''}" for m in found), key=lambda v: (_minor(v), v))


def _minor(version: str) -> int:
    return int(re.findall(r"\d+", version)[-1])


def _system_version(environment: Environment) -> str:
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    program = shutil.which("python3", path=environment.get("PATH"))
    if not program or os.path.samefile(program, sys.executable):
        return own
    answer = re.search(r"3\.\d+", capture([program, "-V"], environment, timeout=30).stdout)
    return answer[0] if answer else own


def install_python(config: Config, version: str, cuda: str | None) -> Path:
    """Installs the hermetic Python, with JAX's CUDA plugin if `cuda`, and returns its prefix."""
    packages = lockfiles.read_packages(lockfiles.conda_lock(config, f"python-{version}"))
    lock = lockfiles.requirements_lock(config, version, cuda)
    requirements = lockfiles.read_lock(lock)
    lockfiles.require_requirements(config, version, cuda)

    def build(prefix: Path) -> None:
        channel(config).install(f"Python {version}", packages, prefix)
        python = prefix / "bin" / "python3"
        notify(f"installing the packages of {lock.name}")
        strict = ["--require-hashes", "--no-deps", "--only-binary=:all:"]
        command = ["pip", "install", "--python", str(python), *strict, "-r", "-"]
        run_uv(config, command, f"install {lock.name}", stdin=requirements)
        _compile_bytecode(prefix, python, config.environment)

    name = f"python-{version}{f'-cuda{cuda}' if cuda else ''}"
    key = lockfiles.format_packages(packages) + requirements
    return Cache(config.settings.cache_dir).entry(name, key, build)


def install_bare_python(config: Config, version: str) -> Path:
    """Installs a Python version that has no lock file, without packages. Returns its prefix."""
    number = re.sub(r"[^\d.]", "", version)
    specs = [f"python{'' if number == version else '-freethreading'}={number}"]

    def build(prefix: Path) -> None:
        channel(config).install(f"Python {version}", channel(config).solve(specs), prefix)

    return Cache(config.settings.cache_dir).entry(f"bare-python-{version}", specs[0], build)


def _compile_bytecode(
    prefix: Path, python: Path, environment: Environment, force: bool = True
) -> None:
    """Precompiles the packages: tests cannot, and importing JAX would take seconds longer."""
    notify("compiling Python bytecode")
    libraries = [path for path in prefix.glob("lib/python3.*") if not path.is_symlink()]
    # Checked by hash and without the install path, it is the same on every machine.
    options = ["-qq", "-j0", "--invalidation-mode=checked-hash", "-x/tests?/", f"-s{prefix}"]
    if force:
        options.append("-f")
    else:  # Only packages that have none: the others' files are shared with the original.
        packages = [path for library in libraries for path in library.glob("site-packages/*/")]
        libraries = [path for path in packages if not any(path.glob("__pycache__/*"))]
    # The status is not checked: packages ship files that are meant not to compile.
    capture([python, "-I", "-B", "-m", "compileall", *options, *libraries], environment)
