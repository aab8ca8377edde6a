"""A test that writes to an address that is not its own, between two that are sound."""

import ctypes
from pathlib import Path

import jax
import jax.numpy as jnp

FAULTS = Path(__file__).with_name("faults")
# The driver compiles this, so the check does not depend on nvcc.
PTX = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry stray()
{
  .reg .u64 address;
  .reg .u32 one;
  mov.u64 address, 8;
  mov.u32 one, 1;
  st.global.u32 [address], one;
  ret;
}
"""


def stray_on_gpu():
    """Runs the kernel in the primary context, which is JAX's. Returns the driver's status."""
    cuda = ctypes.CDLL("libcuda.so.1")
    device = ctypes.c_int()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuDeviceGet(ctypes.byref(device), 0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuModuleLoadData(ctypes.byref(module), PTX) == 0
    assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"stray") == 0
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None) == 0
    return cuda.cuCtxSynchronize()


def test_before():
    assert jnp.ones(3).sum() == 3


def test_stray_write():
    assert jnp.ones(3).sum() == 3
    if jax.default_backend() == "cpu":
        FAULTS.write_text("on the host")
        ctypes.memset(8, 1, 4)
    FAULTS.write_text(f"CUDA status {stray_on_gpu()}")
    assert jnp.ones(3).sum() == 3  # Only JAX can fail this test.


def test_after():
    assert FAULTS.exists()
    assert jnp.ones(5).sum() == 5
