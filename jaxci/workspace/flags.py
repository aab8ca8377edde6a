"""Turns settings and `jaxci.toml` into Bazel's flags and environment."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from jaxci.bazel.flags import shown
from jaxci.bazel.rc import RcFiles
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.devices.vendors import VENDORS
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.model import Accelerator, Inventory
from jaxci.toolchain import lockfiles, modules, shipped
from jaxci.toolchain.bazel import Bazel, find_bazel, with_rc_files_first
from jaxci.toolchain.python import choose_version
from jaxci.workspace.sandbox import mounts_for

_DEFAULT_CAPABILITIES = ("sm_80", "sm_89", "sm_90")
_TAGGED_CAPABILITIES = (60, 70, 80, 90, 100, 103, 120)
_CONDITION = re.compile(r"\{if ([^}]*)\}\s*")


def with_python_version(config: Config) -> Config:
    """Returns the config with a Python version chosen, if the project depends on one."""
    if not (config.project.toolchain.python_versions or "{python_version}" in repr(config.project)):
        return config
    return config._replace(settings=replace(config.settings, python_version=choose_version(config)))


def prepare_bazel(config: Config) -> Bazel:
    """Finds Bazel, and normalises the variables that repository rules watch, so none refetches."""
    settings = with_python_version(config).settings
    _require_current_locks(config, settings.python_version)
    bazel = find_bazel(config)._replace(mounts=partial(mounts_for, config))
    if set(RcFiles(config.root, config.environment).undefined("build", [])) & set(modules.CONFIGS):
        rc_file = modules.rc_file(Cache(settings.cache_dir))
        bazel = bazel._replace(startup=(*bazel.startup, f"--bazelrc={rc_file}"))
    bazel.environment["JAXCI_CUDA_VERSION"] = settings.cuda_version
    # For workspaces that take jaxci's rules from the jaxci that runs them.
    bazel.environment["JAXCI_STARLARK"] = str(shipped.directory())
    # Bazel 7's strings are bytes, to which an escape such as \u00e9 would be Latin-1.
    bazel.environment["JAXCI_COMMAND"] = json.dumps(shipped.own_command(), ensure_ascii=False)
    if settings.python_version:
        bazel.environment["JAXCI_HERMETIC_PYTHON_VERSION"] = settings.python_version
    return bazel


def _require_current_locks(config: Config, python: str | None) -> None:
    """Bazel sets a tool up again when its lock file changes, but not when jaxci.toml does."""
    toolchain = config.project.toolchain
    for tool in toolchain.conda:
        lockfiles.require_packages(config, tool)
    if python in toolchain.python_versions:
        lockfiles.require_requirements(config, python, None)
        if config.settings.cuda_version in toolchain.cuda_versions:
            lockfiles.require_requirements(config, python, config.settings.cuda_version)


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
    table = config.project.bazel
    if config.project.extends:  # A preset has no plain build: it needs a config for the CPU too.
        accelerator = accelerator or Accelerator.SIMULATED
    flags = [*table.flags, *table.accelerator_flags.get(accelerator or "", ()), *extra]
    flags = fill(config, _applying(flags, accelerator), inventory)
    if config.project.extends and config.root.is_dir():  # A dry run does not fetch XLA.
        _require_configs(config, flags)
    return flags


def fill(config: Config, flags: list[str], inventory: Inventory | None = None) -> list[str]:
    settings = config.settings
    capabilities, python = compute_capabilities(config, inventory), settings.python_version or ""
    fills = {
        "{python_version}": python,
        "{freethreaded}": "no" if python[-1:].isdigit() else "yes",
        "{cuda_version}": settings.cuda_version,
        "{compute_capabilities}": ",".join(capabilities),
        "{unmet_capabilities}": ",".join(_unmet_capabilities(capabilities)),
        "{build_jaxlib}": settings.build_jaxlib,
        "{build_jax}": settings.build_jax,
        "{machine}": os.uname().machine,
        "{workspace}": str(config.root),
        "{memory_per_test}": str(settings.gpu_memory_per_test),
    }
    for placeholder, value in fills.items():
        flags = [flag.replace(placeholder, value) for flag in flags]
    return flags


def _unmet_capabilities(capabilities: Sequence[str]) -> Iterator[str]:
    """Filters against XLA's tags for tests that some of these GPUs cannot run."""
    present = {int(name[3:].rstrip("a")) for name in capabilities}
    for tagged in _TAGGED_CAPABILITIES:
        if tagged > min(present):
            yield f"-requires-gpu-sm{tagged}"
        if present != {tagged}:
            yield f"-requires-gpu-sm{tagged}-only"


def _require_configs(config: Config, flags: Sequence[str]) -> None:
    if missing := RcFiles(config.root, config.environment).undefined("test", flags):
        raise UsageError(
            f"The {config.project.extends} preset needs --config={missing[0]} for this accelerator "
            f"and CUDA version, and no rc file of {config.root} defines it.",
            "Use other settings or another version of the checkout, or "
            "write a jaxci.toml without `extends`.",
        )


def with_backend(targets: Sequence[str], accelerator: Accelerator | None) -> list[str]:
    """Replaces {backend} in target patterns with cpu, gpu, tpu or a declared vendor's name."""
    backend = _backend(accelerator)
    return [target.replace("{backend}", backend) for target in _applying(targets, accelerator)]


def _backend(accelerator: Accelerator | None) -> str:
    kind = accelerator or Accelerator.SIMULATED
    return VENDORS[kind].device_type if kind in VENDORS else kind


def _applying(words: Sequence[str], accelerator: Accelerator | None) -> list[str]:
    """Keeps a word that starts with, say, {if cpu,rocm} only for that backend or accelerator."""
    known = sorted({"cpu", "gpu", *Accelerator, accelerator or "cpu"})
    kept = []
    for word in words:
        if not (condition := _CONDITION.match(word)):
            kept.append(word)
            continue
        names = {name.strip() for name in condition[1].split(",")}
        if unknown := sorted(names.difference(known)):
            raise UsageError(
                f"`{word}` depends on `{unknown[0]}`, which is not a backend or an accelerator.",
                f"Use {', '.join(known)}.",
            )
        if names & {accelerator, _backend(accelerator)}:
            kept.append(word[condition.end() :])
    return kept


def locked_software(config: Config) -> dict[str, str]:
    """The versions that the workspace's lock files select, if it has any."""
    python = config.settings.python_version
    if not python or not config.project.toolchain.python_versions:
        return {"python": python} if python and config.project.extends else {}
    pins = lockfiles.pinned_versions(lockfiles.requirements_lock(config, python, None))
    return {"python": python} | {name: pins[name] for name in ("jax", "jaxlib") if name in pins}


def format_command(
    config: Config, program: str, arguments: Sequence[str], startup: Sequence[str] = ()
) -> str:
    """A Bazel command for a shell, with one argument on a line."""
    base = config.settings.bazel_output_base
    startup = [*([f"--output_base={base}"] if base else []), *startup]
    words = with_rc_files_first(arguments)
    after = words.index(arguments[0]) + 1
    first = " ".join(shown([program, "bazel", *startup, *words[:after]]))
    return " \\\n  ".join([first, *shown(words[after:])])
