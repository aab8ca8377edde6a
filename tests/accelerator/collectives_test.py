"""Collective operations across all devices, compared exactly."""

import acceptance
import jax
import numpy as np
from absl.testing import parameterized
from jax import lax
from jax.sharding import Mesh, PartitionSpec

N = acceptance.DEVICE_COUNT


def on_each_device(function, rows):
    """Gives device i row i, and stacks what the devices return."""
    mesh, split = Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x")
    mapped = jax.shard_map(
        lambda block: function(block[0])[None], mesh=mesh, in_specs=split, out_specs=split
    )
    return jax.jit(mapped)(rows)


class CollectivesTest(acceptance.AcceleratorTest):
    # Libraries switch algorithms with the size of the message.
    @parameterized.parameters(1, 1 << 20)
    def test_all_reduce(self, size):
        rows = self.whole_numbers(N, size)
        total = on_each_device(lambda row: lax.psum(row, "x"), rows)
        self.assert_equal(total, np.tile(rows.sum(axis=0), (N, 1)))
        self.assertLen(total.devices(), N)

    def test_all_reduce_max(self):
        rows = self.whole_numbers(N, 100)
        largest = on_each_device(lambda row: lax.pmax(row, "x"), rows)
        self.assert_equal(largest, np.tile(rows.max(axis=0), (N, 1)))

    def test_all_gather(self):
        rows = self.whole_numbers(N, 100)
        gathered = on_each_device(lambda row: lax.all_gather(row, "x"), rows)
        self.assert_equal(gathered, np.tile(rows, (N, 1, 1)))

    def test_reduce_scatter(self):
        rows = self.whole_numbers(N, N, 100)
        self.assert_equal(on_each_device(lambda r: lax.psum_scatter(r, "x"), rows), rows.sum(0))

    def test_all_to_all(self):
        rows = self.whole_numbers(N, N, 100)
        exchanged = on_each_device(lambda row: lax.all_to_all(row, "x", 0, 0), rows)
        self.assert_equal(exchanged, rows.swapaxes(0, 1))

    def test_ring(self):
        rows, ring = self.whole_numbers(N, 100), [(i, (i + 1) % N) for i in range(N)]
        passed_on = on_each_device(lambda row: lax.ppermute(row, "x", ring), rows)
        self.assert_equal(passed_on, np.roll(rows, 1, axis=0))


if __name__ == "__main__":
    acceptance.main()
