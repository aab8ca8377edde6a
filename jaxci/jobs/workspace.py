"""How settings and `jaxci.toml` reach Bazel, and what software that selects."""

from collections.abc import Sequence
from dataclasses import replace

from jaxci.bazel.flags import shown
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.host.cache import digest
from jaxci.model import Accelerator, Inventory
from jaxci.text import content_lines, read_text
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel import Bazel, find_bazel
from jaxci.toolchain.python import choose_version

_DEFAULT_CAPABILITIES = ("sm_80", "sm_89", "sm_90")


def with_python_version(config: Config) -> Config:
    """Settles the Python version, where anything depends on it."""
    if not (config.project.toolchain.python_versions or "{python_version}" in repr(config.project)):
        return config
    return config._replace(settings=replace(config.settings, python_version=choose_version(config)))


def prepare_bazel(config: Config) -> Bazel:
    """Bazel, with one spelling of the settings that repository rules watch."""
    settings = with_python_version(config).settings
    bazel = find_bazel(config)
    bazel.environment["JAXCI_CUDA_VERSION"] = settings.cuda_version
    if settings.python_version:
        bazel.environment["JAXCI_HERMETIC_PYTHON_VERSION"] = settings.python_version
    return bazel


def compute_capabilities(config: Config, inventory: Inventory | None) -> tuple[str, ...]:
    if config.settings.compute_capabilities:
        return config.settings.compute_capabilities
    if inventory and inventory.accelerator is Accelerator.CUDA:
        detected = [device.architecture for device in inventory.devices]
        if all(detected):
            return values.compute_capabilities(",".join(detected))
    return _DEFAULT_CAPABILITIES


def project_flags(
    config: Config,
    accelerator: Accelerator | None,
    inventory: Inventory | None = None,
    extra: Sequence[str] = (),
) -> list[str]:
    """The Bazel flags of `jaxci.toml`, with their placeholders filled."""
    table, settings = config.project.bazel, config.settings
    flags = [*table.flags, *(getattr(table, f"{accelerator}_flags") if accelerator else ()), *extra]
    fills = {
        "{python_version}": settings.python_version or "",
        "{cuda_version}": settings.cuda_version,
        "{compute_capabilities}": ",".join(compute_capabilities(config, inventory)),
        "{build_jaxlib}": settings.build_jaxlib,
    }
    for placeholder, value in fills.items():
        flags = [flag.replace(placeholder, value) for flag in flags]
    return flags


def locked_software(config: Config) -> dict[str, str]:
    """The versions that the workspace's lock files select, if it has any."""
    python = config.settings.python_version
    if not python or not config.project.toolchain.python_versions:
        return {}
    pins = lockfiles.pinned_versions(lockfiles.requirements_lock(config, python, None))
    software = {"python": python} | {name: pins[name] for name in ("jax", "jaxlib") if name in pins}
    if (patches := config.project.xla.patches) and "jaxlib" in pins:
        names = [name for _, name in content_lines(read_text(config.root / patches / "series"))]
        software["xla"] = f"FFI headers of jaxlib {pins['jaxlib']}"
        software["xla_patches"] = digest(*(read_text(config.root / patches / n) for n in names))
    return software


def format_command(config: Config, program: str, arguments: Sequence[str]) -> str:
    """A Bazel command for a shell, with one argument on a line."""
    base = config.settings.bazel_output_base
    startup = [f"--output_base={base}"] if base else []
    first = " ".join(shown([program, "bazel", *startup, arguments[0]]))
    return " \\\n  ".join([first, *shown(arguments[1:])])
