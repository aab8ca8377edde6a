"""Which backend JAX is on, and whether it works. Only the smoke test ever starts one."""

import logging
import os
import platform
import sys
import traceback
from importlib import metadata, util
from typing import Any

from .channel import Channel
from .jax_watcher import JaxWatcher
from .loaded_files import mapped_libraries


class BackendReporter:
    """Sends the watcher's events to the harness at once, in case this process dies later."""

    def __init__(self, channel: Channel, wanted: str) -> None:
        self._wanted = wanted
        self._channel = channel

    def jax_imported(self, jax: str, jaxlib: str, is_watched: bool) -> None:
        self._channel.notify("jax_imported", jax=jax, jaxlib=jaxlib)

    def backend_starting(self) -> None:
        self._channel.notify("backend_start", error="its process ended while it was starting")

    def backend_started(self, error: str) -> None:
        started = sys.modules["jax._src.xla_bridge"]._backends
        if self._wanted and self._wanted not in started:
            error = error or f"JAX started without {self._wanted}"
        self._channel.notify("backend_start", error=error[:2000])

    def first_computation_on(self, backend: str) -> None:
        pass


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
        return None  # Nothing can run, so JAX has not fallen back to another backend.
    return next((name for name, found in bridge._backends.items() if found is client), None)


def device_count() -> int | None:
    """Of the default backend, if it has started."""
    name = default_backend()
    return sys.modules["jax._src.xla_bridge"]._backends[name].device_count() if name else None


def process_count() -> int | None:
    """How many processes have devices of the default backend, if it has started."""
    if not (name := default_backend()):
        return None
    devices = sys.modules["jax._src.xla_bridge"]._backends[name].devices()
    return len({device.process_index for device in devices})


def is_healthy() -> bool:
    """Whether the backend, if it has started, can still run other tests."""
    try:
        if default_backend():
            _compute()
            # JAX keeps a failed callback's error, and raises it again in later tests with effects.
            sys.modules["jax"].effects_barrier()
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


def smoke_test(watcher: JaxWatcher, try_cache: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {"python": platform.python_version()}
    facts["missing"] = [name for name in ("pytest", "jax") if not util.find_spec(name)]
    if "jax" in facts["missing"]:
        return facts
    errors = _PluginErrors()
    logging.getLogger("jax._src.xla_bridge").addHandler(errors)
    try:
        import jax  # noqa: F401  (What it loads by itself is not part of the backend.)

        before = mapped_libraries()
        seen = []
        for _ in range(2):  # The second call takes jit's fast path.
            _compute()
            seen.append(watcher.take_backends())
        facts.update(_describe(before), cacheable=try_cache and _survives_serialization())
        facts["is_watched"] = seen == [{facts["name"]}] * 2
    except Exception as error:
        facts["error"] = "".join(traceback.format_exception_only(error)).strip()
    return {**facts, "plugin_errors": errors.texts}


def _describe(libraries_before: set[str]) -> dict[str, Any]:
    import jax
    import jaxlib

    device, libraries = jax.devices()[0], mapped_libraries()
    jaxlib_directory = os.path.realpath(next(iter(jaxlib.__path__)))
    standard_library = os.path.realpath(os.path.dirname(os.__file__))
    of_backend = {
        path
        for path in libraries
        if path.startswith(f"{jaxlib_directory}/")
        or (path not in libraries_before and not path.startswith(f"{standard_library}/lib-dynload"))
    }
    return {
        "name": default_backend() or "",
        "platform_version": " ".join(device.client.platform_version.split()),
        "device_kind": device.device_kind,
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "x64": bool(jax.config.jax_enable_x64),
        "libraries": sorted(filter(_is_plugin, libraries - libraries_before)),
        "loaded": sorted(of_backend),
        "packages": sorted(
            f"{point.dist.name}=={point.dist.version}"
            for point in metadata.entry_points(group="jax_plugins")
            if point.dist
        ),
    }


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
