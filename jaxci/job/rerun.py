"""What a rerun command has to repeat of a run's environment, and where its results go."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.devices.vendors import vendors_of
from jaxci.host import run_environment
from jaxci.model import Inventory
from jaxci.results.locations import DEFAULT_RESULTS

# What JAX, XLA, the dynamic linker, Python and pytest obey.
_KNOWN = re.compile(
    r"(JAX|XLA|PJRT|OMP)_\w+"
    r"|TF_(CPP|CUDNN|FORCE|GPU|NUM|PER_DEVICE|XLA)_\w+"  # Terraform's start with TF_ too.
    r"|LD_(LIBRARY_PATH|PRELOAD)|PYTHON(PATH|HASHSEED|WARNINGS|OPTIMIZE)"
    r"|PYTEST_(ADDOPTS|PLUGINS|DISABLE_PLUGIN_AUTOLOAD)"
)
_SETTINGS_TO_REPEAT = (
    "JAXCI_ACCELERATOR",
    "JAXCI_ACCELERATOR_COUNT",
    "JAXCI_HERMETIC_PYTHON_VERSION",
    "JAXCI_CUDA_VERSION",
    "JAXCI_BUILD_JAXLIB",
    "JAXCI_BUILD_JAX",
    "JAXCI_ENABLE_X64",
    "JAXCI_BUILD_ARTIFACT_WITH_RBE",
    "JAXCI_REMOTE_TESTS",
    "JAXCI_XLA_GIT_DIR",
    "JAXCI_XLA_COMMIT",
    "JAXCI_CLONE_MAIN_XLA",
    "JAXCI_XLA_APPLY_PATCHES",
    "JAXCI_ALLOW",
)


def rerun_settings(config: Config, also: Sequence[str] = ()) -> list[str]:
    names = [*(["JAXCI_JAX_GIT_DIR"] if config.elsewhere else []), *_SETTINGS_TO_REPEAT, *also]
    given = {name: config.environment.get(name, "").strip() for name in names}
    return [f"{name}={shlex.quote(value)}" for name, value in given.items() if value]


def known_variables(config: Config, names: Iterable[str]) -> dict[str, str]:
    """Those of the named variables that are known to matter and to hold no secret."""
    prefixes = tuple(p for vendor in vendors_of(config).values() for p in vendor.variable_prefixes)
    known = {
        name: config.environment[name]
        for name in sorted(_without_device_lists(config, names))
        if _KNOWN.fullmatch(name) or (name.startswith(prefixes) and name.isidentifier())
    }
    return {k: v for k, v in known.items() if run_environment.is_repeatable(k, v)}


def vendor_variables(config: Config, inventory: Inventory) -> dict[str, str]:
    """The variables of the devices' vendor that every kind of job passes on, for its record."""
    return known_variables(config, vendors_of(config)[inventory.accelerator].test_variables(config))


def _without_device_lists(config: Config, names: Iterable[str]) -> list[str]:
    """Drops variables such as CUDA_VISIBLE_DEVICES, since a rerun may get other devices."""
    lists = {vendor.hidden_by for vendor in vendors_of(config).values()}
    return [name for name in names if name not in lists]


def rerun_environment(config: Config, inherited: Iterable[str], also: Sequence[str]) -> list[str]:
    """Assignments for the settings, and for the `inherited` variables that tests get.

    Known variables are spelled out, so that the command works on another machine. The others
    come from a private record.
    """
    given = without_secrets(config.environment)
    names = [name for name in _without_device_lists(config, inherited) if name in given]
    shown = rerun_settings(config, [*also, *known_variables(config, names)])
    assigned = {assignment.partition("=")[0] for assignment in shown}
    others = {name: given[name] for name in names if name not in assigned}
    return [*shown, *run_environment.record(others, config.environment)]


def rerun_results(config: Config, results: Path) -> str:
    """The flag that keeps a rerun from overwriting the run that printed it."""
    directory = results.absolute()
    if not directory.is_relative_to(config.cwd):  # Such as a night's, which must not change.
        directory = config.root / DEFAULT_RESULTS
    directory /= "rerun"
    is_near = directory.is_relative_to(config.cwd) and not config.elsewhere
    return f"--results-dir={os.path.relpath(directory, config.cwd) if is_near else directory}"
