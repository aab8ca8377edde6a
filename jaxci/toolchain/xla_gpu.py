"""Installs XLA's GPU compiler: JAX's CUDA plugin and ptxas, without NVIDIA's runtime libraries."""

import re
from pathlib import Path

import msgspec

from jaxci import standalone
from jaxci.config.load import Config
from jaxci.config.project import ToolchainTable
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.toolchain import lockfiles, shipped
from jaxci.toolchain.python import install_python
from jaxci.toolchain.uv import run_uv

_NVIDIA_PACKAGES = {"12": ["nvidia-cuda-nvcc-cu12"], "13": ["nvidia-cuda-nvcc", "nvidia-nvvm"]}
_RUNNER = ("__init__", "linux", "compile/*", "worker/__init__", "worker/loaded_files")
_RUNNER_OF_BENCH = ("__init__", "compiler_module", "hlo_text", "units")


def compiler_requirements(config: Config, jax: str) -> list[str]:
    cuda = config.settings.cuda_version
    plugin = [f"jax-cuda{cuda}-{part}=={jax}" for part in ("plugin", "pjrt")]
    return [*plugin, *_NVIDIA_PACKAGES.get(cuda, _NVIDIA_PACKAGES["13"])]


def with_locked_python(config: Config) -> Config:
    """The project's own configuration if it locks a Python, else one with jaxci's lock files."""
    return config if config.project.toolchain.python_versions else _with_shipped_locks(config)


def _with_shipped_locks(config: Config) -> Config:
    locks = shipped.directory() / "locks"
    versions = sorted(path.stem.removeprefix("python-") for path in locks.glob("python-*.lock"))
    toolchain = ToolchainTable(locks=str(locks), python_versions=tuple(versions))
    return config._replace(project=msgspec.structs.replace(config.project, toolchain=toolchain))


def locked_jaxlib(config: Config, python: str) -> str:
    lock = lockfiles.requirements_lock(config, python, None)
    if version := lockfiles.pinned_versions(lock).get("jaxlib"):
        return version
    raise UsageError(
        f"{lock} has no jax.", "Add it to toolchain.requirements, and run `jaxci lock`."
    )


def install_compiler(config: Config, python: str) -> Path:
    """Returns a directory for PYTHONPATH that adds the compiler to that locked Python."""
    requirements = _locked_requirements(config, python)

    def build(directory: Path) -> None:
        notify("installing XLA's GPU compiler, which takes about 1 GB")
        interpreter = install_python(config, python, None) / "bin/python3"
        strict = ["--require-hashes", "--no-deps", "--only-binary=:all:", "--quiet"]
        command = ["pip", "install", f"--python={interpreter}", f"--target={directory}", *strict]
        run_uv(config, [*command, "-r", "-"], "install XLA's GPU compiler", stdin=requirements)

    return Cache(config.settings.cache_dir).entry(f"xla-gpu-{python}", requirements, build)


def _locked_requirements(config: Config, python: str) -> str:
    """The compiler's part of the project's CUDA lock file, or of jaxci's if that has its jax."""
    cuda, jaxlib = config.settings.cuda_version, locked_jaxlib(config, python)
    wanted = compiler_requirements(config, jaxlib)
    for source in (config, _with_shipped_locks(config)):
        lock = lockfiles.requirements_lock(source, python, cuda)
        text = lockfiles.read_lock(lock) if lock.exists() else ""
        pins = re.findall(r"^\s*([\w.-]+)==([^\s;\\]+)((?:[\s\\]+--hash=\S+)+)", text, re.MULTILINE)
        found = [
            " ".join([f"{name}=={version}", *re.findall(r"--hash=\S+", hashes)])
            for name, version, hashes in pins
            if name in wanted or f"{name}=={version}" in wanted
        ]
        if len(found) == len(wanted):
            return "\n".join(found)
    raise UsageError(
        f"No lock file has JAX's CUDA {cuda} plugin for jaxlib {jaxlib} and Python {python}.",
        f'Under [toolchain] in jaxci.toml, add "{cuda}" to cuda_versions and '
        '"jax[cuda{cuda_version}]" to cuda_requirements. Then run `jaxci lock`.',
    )


def runner_sources() -> dict[str, Path]:
    """The files of jaxci's that a `compile_test` needs, by their paths in the package."""
    package = Path(standalone.__file__).parent
    patterns = [*_RUNNER, *(f"bench/{name}" for name in _RUNNER_OF_BENCH)]
    paths = [path for pattern in patterns for path in sorted(package.glob(f"{pattern}.py"))]
    return {str(path.relative_to(package)): path for path in paths}
