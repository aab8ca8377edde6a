"""Loads the compiled handlers and registers them with XLA."""

import ctypes
from pathlib import Path

import jax


def _register(file_name: str, platform: str) -> bool:
    path = Path(__file__).with_name(file_name)
    if not path.exists():
        return False
    library = ctypes.CDLL(str(path))
    for name in ("jaxci_rms_norm", "jaxci_histogram"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform=platform)
    return True


_LIBRARIES = {"cpu": ("libcpu.so", "cpu"), "cuda": ("libgpu.so", "CUDA")}

#: The platforms that this build has kernels for.
PLATFORMS = tuple(name for name, library in _LIBRARIES.items() if _register(*library))
