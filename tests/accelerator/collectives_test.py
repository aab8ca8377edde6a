"""Collective operations across all devices, compared exactly."""

import acceptance
import numpy as np
from absl.testing import parameterized
from sharded import collective

N = acceptance.DEVICE_COUNT


class CollectivesTest(acceptance.AcceleratorTest):
    # Libraries switch algorithms with the size of the message.
    @parameterized.parameters(1, 1 << 20)
    def test_all_reduce(self, size):
        rows = self.whole_numbers(N, size)
        total = collective("all_reduce")(rows)
        self.assert_equal(total, np.tile(rows.sum(axis=0), (N, 1)))
        self.assertLen(total.devices(), N)

    def test_all_reduce_max(self):
        rows = self.whole_numbers(N, 100)
        largest = collective("all_reduce_max")(rows)
        self.assert_equal(largest, np.tile(rows.max(axis=0), (N, 1)))

    def test_all_gather(self):
        rows = self.whole_numbers(N, 100)
        gathered = collective("all_gather")(rows)
        self.assert_equal(gathered, np.tile(rows, (N, 1, 1)))

    def test_reduce_scatter(self):
        rows = self.whole_numbers(N, N, 100)
        self.assert_equal(collective("reduce_scatter")(rows), rows.sum(0))

    def test_all_to_all(self):
        rows = self.whole_numbers(N, N, 100)
        exchanged = collective("all_to_all")(rows)
        self.assert_equal(exchanged, rows.swapaxes(0, 1))

    def test_ring(self):
        rows = self.whole_numbers(N, 100)
        passed_on = collective("ring")(rows)
        self.assert_equal(passed_on, np.roll(rows, 1, axis=0))


if __name__ == "__main__":
    acceptance.main()
