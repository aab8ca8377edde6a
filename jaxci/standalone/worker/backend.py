"""Which backend JAX is on, and whether it works. Only the smoke test ever starts one."""

import logging
import os
import platform
import sys
import traceback
from importlib import metadata, util
from typing import Any


def default_backend() -> str | None:
    """The name that the default was registered under; a plugin's `platform` can be "cpu" too."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not getattr(bridge, "_backends", None):
        return None
    assert bridge
    device = sys.modules["jax"].config.jax_default_device
    try:
        client = getattr(device, "client", None) or bridge.get_backend(device)
    except RuntimeError:
        return None  # Nothing can run, which is no fallback.
    return next((name for name, found in bridge._backends.items() if found is client), None)


def is_healthy() -> bool:
    try:
        if default_backend():
            _compute()
    except Exception:
        traceback.print_exc()
        return False
    return True


def _compute() -> None:
    import jax
    import numpy as np

    values = np.arange(4, dtype=np.float32)
    # Explicit transfers, which a test's transfer guard allows.
    on_device = jax.device_put(values)
    total = jax.device_get(jax.lax.add(on_device, on_device))
    if total.tolist() != [0, 2, 4, 6]:
        raise ArithmeticError(f"{values} + {values} gave {total}")


class _PluginErrors(logging.Handler):
    """JAX logs a plugin that fails to load, and goes on without it."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "plugin configuration error" in str(record.msg):
            error = record.exc_info[1] if record.exc_info else None
            self.texts.append(record.getMessage() + (f": {error!r}" if error else ""))


def smoke_test(try_cache: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"python": platform.python_version()}
    facts["missing"] = [name for name in ("pytest", "jax") if not util.find_spec(name)]
    if "jax" in facts["missing"]:
        return facts
    errors = _PluginErrors()
    logging.getLogger("jax._src.xla_bridge").addHandler(errors)
    before = _mapped_libraries()
    try:
        _compute()
        facts.update(_describe(before), cacheable=try_cache and _survives_serialization())
    except Exception as error:
        facts["error"] = "".join(traceback.format_exception_only(error)).strip()
    return {**facts, "plugin_errors": errors.texts}


def _describe(libraries_before: set[str]) -> dict[str, Any]:
    import jax
    import jaxlib

    device = jax.devices()[0]
    return {
        "name": default_backend() or "",
        "platform_version": " ".join(device.client.platform_version.split()),
        "device_kind": device.device_kind,
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "x64": bool(jax.config.jax_enable_x64),
        "libraries": sorted(filter(_is_plugin, _mapped_libraries() - libraries_before)),
        "packages": sorted(
            f"{point.dist.name}=={point.dist.version}"
            for point in metadata.entry_points(group="jax_plugins")
            if point.dist
        ),
    }


def _mapped_libraries() -> set[str]:
    with open("/proc/self/maps") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    return {row[5] for row in rows if len(row) == 6 and "x" in row[1] and os.path.isfile(row[5])}


def _is_plugin(path: str) -> bool:
    import ctypes

    try:
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "GetPjrtApi")
    except OSError:
        return False


def _survives_serialization() -> bool:
    import jax
    import numpy as np
    from jax.experimental.serialize_executable import deserialize_and_load, serialize

    try:
        compiled = jax.jit(lambda x: x + x).lower(np.float32(2)).compile()
        loaded = deserialize_and_load(*serialize(compiled), execution_devices=jax.devices()[:1])
        return bool(loaded(np.float32(2)) == 4)
    except Exception:
        return False
