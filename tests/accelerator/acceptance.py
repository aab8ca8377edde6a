"""The base of every acceptance test. It fails unless JAX is on the devices that were leased."""

import os
import zlib

import jax
import numpy as np
from absl.testing import absltest, parameterized

ACCELERATOR = os.environ.get("JAXCI_ACCELERATOR", "simulated")
PLATFORM = "cpu" if ACCELERATOR == "simulated" else ACCELERATOR
# Bazel's macro says how many devices a test asked for. Under pytest nothing does.
_DECLARED = os.environ.get("ACCELERATOR_TEST_DEVICES")
_LEASED = os.environ.get("JAXCI_LEASED_DEVICES")
PROCESS_COUNT = int(os.environ.get("JAXCI_PROCESSES", 1))

if _LEASED:
    DEVICE_COUNT = len(_LEASED.split(","))  # Of this process.
elif ACCELERATOR == "simulated":  # Plain `bazel test`, which needs no lease for the CPU.
    DEVICE_COUNT = 4 if _DECLARED == "all" else int(_DECLARED or 4)
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={DEVICE_COUNT}"
    jax.config.update("jax_platforms", "cpu")
else:
    raise SystemExit(f"No {ACCELERATOR} device is leased. Run this test with `jaxci test`.")


class AcceleratorTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(zlib.crc32(self.id().encode()))
        # Asking by name tells CUDA from ROCm, which both call themselves "gpu".
        self.assertEqual(jax.devices(), jax.devices(PLATFORM), "JAX chose another platform")
        self.assertLen(jax.devices(), DEVICE_COUNT * PROCESS_COUNT)
        if _DECLARED == "all":
            self.assertGreater(DEVICE_COUNT, 1)
        elif _DECLARED and ACCELERATOR != "tpu":  # Several TPU chips are leased all together.
            self.assertEqual(DEVICE_COUNT, int(_DECLARED))

    def normal(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def whole_numbers(self, *shape):
        """Floats whose sums are exact in any order, so that results can be compared exactly."""
        return self.rng.integers(-8, 9, shape).astype(np.float32)

    def assert_equal(self, actual, expected):
        self.assert_on_device(actual)
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)

    def assert_close(self, actual, expected, tolerance):
        """The error is measured against the largest element, so cancellation does not count."""
        self.assert_on_device(actual)
        self.assertEqual(actual.shape, expected.shape)
        bound = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(np.asarray(actual, np.float64), expected, rtol=0, atol=bound)

    def assert_on_device(self, array):
        self.assertContainsSubset(array.devices(), jax.devices(PLATFORM))

    def require_kernels(self):
        if PLATFORM not in ("cpu", "cuda"):
            self.skipTest(f"the kernels have no {PLATFORM} implementation")


def main():
    absltest.main()
