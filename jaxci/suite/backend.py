"""Decides which backend a suite tests, and checks that JAX really uses it."""

import json
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.devices.vendors import VENDORS, vendors_of
from jaxci.errors import MachineError, UsageError
from jaxci.host.process import Environment, capture
from jaxci.model import Accelerator
from jaxci.suite.messages import Backend
from jaxci.text import shorten

PLUGINS_VARIABLE = "PJRT_NAMES_AND_LIBRARY_PATHS"
ANY_PLUGIN = "(an installed plugin)"
_BUILT_IN = {vendor.platform: accelerator for accelerator, vendor in VENDORS.items()}
_GPU_PLATFORMS = [vendor.platform for vendor in VENDORS.values() if vendor.device_type == "gpu"]
_VENDOR_PLUGINS = tuple(filter(None, (vendor.plugin_module for vendor in VENDORS.values())))
# The places where JAX looks, without importing it or them. The jax_plugins/ of a JAX checkout has
# only the sources of plugins, which register nothing.
_LIST_PLUGINS = """\
import importlib.metadata, importlib.util, json, os, pkgutil
found = {point.value for point in importlib.metadata.entry_points(group="jax_plugins")}
if spec := importlib.util.find_spec("jax_plugins"):
    folders = spec.submodule_search_locations or []
    folders = [each for each in folders if not os.path.exists(f"{each}/../jaxlib/jax.bzl")]
    found |= {module.name for module in pkgutil.iter_modules(folders, "jax_plugins.")}
print("\\n" + json.dumps(sorted(found)))
"""


class RequestedBackend(NamedTuple):
    name: str  # Empty if nothing names one, which leaves the leased accelerator's.
    variables: dict[str, str]
    declared: Accelerator | None = None  # The vendor in jaxci.toml whose backend this is.

    def accelerator(self, detected: Accelerator | None) -> Accelerator | None:
        """What to lease. Simulated devices limit the workers of a plugin of an unknown vendor."""
        if self.declared:
            return self.declared
        if self.name in _BUILT_IN:
            return _BUILT_IN[self.name]
        return detected or (Accelerator.SIMULATED if self.name else None)


def parse_plugin(text: str) -> tuple[str, Path]:
    name, _, library = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not library:
        raise ValueError("NAME=LIBRARY, such as ext=/opt/libpjrt_ext.so")
    path = Path(library).expanduser().absolute()
    if "," in str(path) or ":" in str(path):
        raise ValueError("a path that JAX can take: one without `,` and `:`")
    return name, path


def requested_backend(
    config: Config,
    plugin: tuple[str, Path] | None,
    platform: str | None,
    detected: Accelerator | None,
) -> RequestedBackend:
    """The backend that is named. A declared vendor names its own, and allows no other."""
    vendors, named = vendors_of(config), config.settings.accelerator
    own = vendors[detected].required_platform if detected else ""
    wanted = _named_backend(plugin, platform, config.environment, own)
    for kind, vendor in vendors.items():
        is_its_backend = wanted.name and vendor.required_platform == wanted.name
        if is_its_backend and (kind is named if named else vendor.is_installed(config)):
            return wanted._replace(declared=kind)
    if own and (named or wanted.name not in _BUILT_IN):
        raise UsageError(
            f"The {detected} devices are for the platform {own}, and the run is for {wanted.name}.",
            "Make them agree, or set JAXCI_ACCELERATOR. "
            "The platform comes from --plugin, --platform or JAX_PLATFORMS.",
        )
    return wanted


def _named_backend(
    plugin: tuple[str, Path] | None, platform: str | None, environment: Environment, default: str
) -> RequestedBackend:
    """From the flags, else JAX's variables, else `default`, else the listed plugins."""
    plugins = [p for p in environment.get(PLUGINS_VARIABLE, "").split(",") if p.strip()]
    variables = {}
    if plugin:
        if not plugin[1].is_file():
            raise MachineError(f"The plugin {plugin[1]} is not a file.", "Check --plugin.")
        if platform and platform != plugin[0]:
            raise UsageError(f"--platform {platform} would leave --plugin unused.", "Drop one.")
        plugins = [
            ":".join(map(str, plugin)),
            *(p for p in plugins if p.split(":")[0] != plugin[0]),
        ]
        variables[PLUGINS_VARIABLE] = ",".join(plugins)
    name = platform or (plugin[0] if plugin else "")
    inherited = environment.get("JAX_PLATFORM_NAME") or environment.get("JAX_PLATFORMS", "")
    if not name and inherited.strip():
        return RequestedBackend(inherited.split(",")[0].strip(), variables)
    if name := name or default or (plugins[0].split(":")[0] if plugins else ""):
        # Host callbacks need the CPU backend too. JAX skips a missing cuda unless it is named.
        variables["JAX_PLATFORMS"] = name if name == "cpu" else f"{name},cpu"
        variables["JAX_PLATFORM_NAME"] = name if name in _BUILT_IN and name != "cpu" else ""
    return RequestedBackend(name, variables)


def installed_backend(
    python: str, environment: Environment, cwd: Path, accelerator: Accelerator | None
) -> RequestedBackend:
    """With no backend named, selects an installed PJRT plugin other than a known vendor's."""
    result = capture([python, "-c", _LIST_PLUGINS], environment, 120, cwd)
    try:
        modules = json.loads(result.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        raise UsageError(
            f"{python} is not Python 3.10 or later ({result.explain()}).", "Check --python."
        ) from None
    if all(accelerator and module.startswith(_VENDOR_PLUGINS) for module in modules):
        return RequestedBackend("", {})
    # An empty list lets JAX choose by priority.
    return RequestedBackend(ANY_PLUGIN, {"JAX_PLATFORMS": "", "JAX_PLATFORM_NAME": ""})


def check(found: Backend, wanted: str, python: str) -> None:
    """Raises unless the smoke test computed on the wanted backend. Empty: any, or no JAX."""
    if "pytest" in found.missing:
        raise UsageError(f"{python} has no pytest.", "Install it there, or change --python.")
    if "jax" in found.missing and wanted:
        raise MachineError(f"{python} has no jax, so it cannot use {wanted}.", "Check --python.")
    right = {ANY_PLUGIN: found.name != "cpu", "gpu": found.name in _GPU_PLATFORMS, "": True}
    if found.error or not right.get(wanted, found.name == wanted):
        reasons = [found.error or f"JAX chose {found.name}", *found.plugin_errors]
        raise failed_smoke_test(wanted, ". ".join(reasons))
    # The plugin that loaded may not be the one that the user means.
    if wanted == ANY_PLUGIN and found.plugin_errors:
        raise failed_smoke_test(wanted, ". ".join(found.plugin_errors))


def failed_smoke_test(wanted: str, reason: str) -> MachineError:
    return MachineError(
        f"The backend {wanted or 'cpu'} failed its smoke test, so no test ran: "
        + shorten(reason.strip(), 3000),
        "Repair it, or name another with --platform or --plugin.",
    )


def is_plugin(found: Backend) -> bool:
    return bool(found.name) and found.name not in _BUILT_IN


def software(found: Backend, environment: Environment) -> dict[str, str]:
    facts = {
        "python": found.python,
        "jax": found.jax,
        "jaxlib": found.jaxlib,
        "backend": f"{found.name} ({found.platform_version})" if found.name else "",
        "plugin_packages": " ".join(found.packages),
        "hash_seed": environment["PYTHONHASHSEED"],
        "x64": str(int(found.x64)) if found.jax else "",
        "generated_cases": environment.get("JAX_NUM_GENERATED_CASES", "10") if found.jax else "",
    }
    return {name: value for name, value in facts.items() if value}
