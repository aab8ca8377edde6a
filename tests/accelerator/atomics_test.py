"""A million updates aimed at a few addresses. One lost update changes an exact total."""

from concurrent.futures import ThreadPoolExecutor

import acceptance
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jaxci_kernels import histogram

UPDATES = 1 << 20


class AtomicsTest(acceptance.AcceleratorTest):
    @parameterized.product(bins=[1, 7], dtype=["float32", "float64"])
    def test_histogram_kernel(self, bins, dtype):
        self.require_kernels()
        indices = self.rng.integers(0, bins, UPDATES, np.int32)
        with jax.enable_x64(True):
            totals = histogram(indices, np.ones(UPDATES, dtype), bins)
            self.assert_equal(totals, np.bincount(indices).astype(dtype))

    @parameterized.parameters("int32", "uint32", "float32")
    def test_scatter_add(self, dtype):
        indices = self.rng.integers(0, 3, UPDATES, np.int32)
        self.assert_equal(
            jnp.zeros(3, dtype).at[indices].add(1), np.bincount(indices).astype(dtype)
        )

    @parameterized.parameters("int32", "float32")
    def test_scatter_max_and_min(self, dtype):
        values = self.rng.permutation(UPDATES).astype(dtype)
        same = jnp.full(1, 5, dtype).at[np.zeros(UPDATES, np.int32)]
        self.assert_equal(same.max(values), np.array([UPDATES - 1], dtype))
        self.assert_equal(same.min(values), np.array([0], dtype))

    def test_calls_from_many_threads_stay_apart(self):
        self.require_kernels()
        count = jax.jit(lambda w: histogram(jnp.zeros(UPDATES, "int32"), jnp.full(UPDATES, w), 1))
        with ThreadPoolExecutor(8) as pool:
            totals = list(pool.map(count, np.arange(16, dtype=np.float32)))
        self.assert_equal(jnp.concatenate(totals), np.arange(16, dtype=np.float32) * UPDATES)


if __name__ == "__main__":
    acceptance.main()
