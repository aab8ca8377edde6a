"""Collective operations across processes, compared exactly.

`jaxci test` and `jaxci suite` give it a process for each device of the machine. To qualify the
nodes of a Slurm job: jaxci exec --processes N -- python processes_test.py
"""

import os

import acceptance
import jax
import numpy as np
from absl.testing import parameterized
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

N = acceptance.DEVICE_COUNT * acceptance.PROCESS_COUNT


def setUpModule():
    jax.distributed.initialize()


class ProcessesTest(acceptance.AcceleratorTest):
    def check(self, function, rows, expected):
        """Gives device i row i. Each process compares the results on its own devices."""
        mesh, split = Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x")
        given = jax.make_array_from_callback(
            rows.shape, NamedSharding(mesh, split), rows.__getitem__
        )
        mapped = jax.shard_map(
            lambda block: function(block[0])[None], mesh=mesh, in_specs=split, out_specs=split
        )
        shards = jax.jit(mapped)(given).addressable_shards
        self.assertLen(shards, acceptance.DEVICE_COUNT)
        for shard in shards:
            self.assert_equal(shard.data, expected[shard.index])

    def test_every_process_has_its_own_devices(self):
        self.assertEqual(jax.process_count(), acceptance.PROCESS_COUNT)
        rank = np.full((N, 1), int(os.environ["JAXCI_RANK"]), np.int32)
        owners = np.repeat(np.arange(acceptance.PROCESS_COUNT), acceptance.DEVICE_COUNT)
        expected = np.tile(owners.astype(np.int32), (N, 1))
        self.check(lambda row: lax.sort(lax.all_gather(row[0], "x")), rank, expected)

    # Libraries switch algorithms with the size of the message.
    @parameterized.parameters(1, 1 << 18)
    def test_all_reduce(self, size):
        rows = self.whole_numbers(N, size)
        self.check(lambda row: lax.psum(row, "x"), rows, np.tile(rows.sum(axis=0), (N, 1)))

    def test_all_gather(self):
        rows = self.whole_numbers(N, 100)
        self.check(lambda row: lax.all_gather(row, "x"), rows, np.tile(rows, (N, 1, 1)))

    def test_reduce_scatter(self):
        rows = self.whole_numbers(N, N, 100)
        self.check(lambda row: lax.psum_scatter(row, "x"), rows, rows.sum(axis=0))

    def test_all_to_all(self):
        rows = self.whole_numbers(N, N, 100)
        self.check(lambda row: lax.all_to_all(row, "x", 0, 0), rows, rows.swapaxes(0, 1))

    def test_ring(self):
        rows, ring = self.whole_numbers(N, 100), [(i, (i + 1) % N) for i in range(N)]
        self.check(lambda row: lax.ppermute(row, "x", ring), rows, np.roll(rows, 1, axis=0))


if __name__ == "__main__":
    # A rank that went on to its next test would meet the others in the wrong collective.
    os.environ["TESTBRIDGE_TEST_RUNNER_FAIL_FAST"] = "1"
    acceptance.main()
