"""The installed kernels compute what NumPy does, on the leased device."""

import importlib.metadata
import os

import jax
import numpy as np

from jaxci_kernels import PLATFORMS, histogram, rms_norm

names = [distribution.name for distribution in importlib.metadata.distributions()]
assert ("cuda" in PLATFORMS) == any(name.startswith("jaxci-kernels-cuda") for name in names)
on_gpu = os.environ["JAXCI_ACCELERATOR"] == "cuda" and "cuda" in PLATFORMS
device = jax.devices("cuda" if on_gpu else "cpu")[0]

rng = np.random.default_rng(0)
x, scale = rng.standard_normal((5, 300), np.float32), rng.standard_normal(300, np.float32)
expected = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale
np.testing.assert_allclose(
    jax.jit(rms_norm)(*jax.device_put((x, scale), device)), expected, rtol=1e-5
)

indices = rng.integers(0, 9, 1000, np.int32)
totals = histogram(*jax.device_put((indices, np.ones(1000, np.float32)), device), 9)
np.testing.assert_array_equal(totals, np.bincount(indices))
assert totals.device == device
