"""Sharded matrix products, and copies between every pair of devices."""

import itertools

import acceptance
import jax
import numpy as np
from absl.testing import parameterized
from sharded import SPLITS, matmul, sharding

N = acceptance.DEVICE_COUNT


class ShardingTest(acceptance.AcceleratorTest):
    @parameterized.named_parameters((name, *split) for name, split in SPLITS.items())
    def test_matmul_split_by(self, left, right):
        a, b = self.whole_numbers(2, 32 * N, 32 * N)
        product = matmul()(jax.device_put(a, sharding(*left)), jax.device_put(b, sharding(*right)))
        self.assert_equal(product, a @ b)
        self.assertEqual([s.data.shape for s in product.addressable_shards], [(32, 32 * N)] * N)

    def test_resharding(self):
        data = self.normal(8 * N, 8 * N)
        by_rows = -jax.device_put(data, sharding("x", None))
        for shard in jax.device_put(by_rows, sharding(None, "x")).addressable_shards:
            self.assert_equal(shard.data, -data[shard.index])

    def test_copy_between_every_pair(self):
        for source, target in itertools.permutations(jax.devices(), 2):
            data = self.rng.integers(0, 1 << 31, 1 << 18, np.int32)
            copy = jax.device_put(~jax.device_put(data, source), target)
            self.assertEqual(copy.devices(), {target})
            self.assert_equal(~copy, data)


if __name__ == "__main__":
    acceptance.main()
