"""Transfers between host and device, donation, and a pattern test of device memory."""

import acceptance
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized


class TransferTest(acceptance.AcceleratorTest):
    @parameterized.parameters(0, 1, 4097, 64 << 20)
    def test_bytes_come_back_unchanged(self, size):
        data = np.frombuffer(self.rng.bytes(size), np.uint8)
        # JAX may answer a plain read from the host's copy, so the device changes the data.
        self.assert_equal(~jax.device_put(data), ~data)

    def test_a_strided_view(self):
        view = self.normal(64, 48).T[::2, 1::3]
        self.assert_equal(-jax.device_put(view), -view)

    def test_many_transfers_in_flight(self):
        blocks = [self.normal(1 << 16) for _ in range(32)]
        results = [-jax.device_put(block) for block in blocks]
        for result in results:
            result.copy_to_host_async()
        for result, block in zip(results, blocks, strict=True):
            self.assert_equal(result, -block)

    @parameterized.parameters(0x00000000, 0xFFFFFFFF, 0xAAAAAAAA, 0x55555555)
    def test_memory_holds_a_pattern(self, pattern):
        words = 1 << 26  # 256 MiB, each word mixed with its own position.
        written = jax.jit(lambda p: jnp.arange(words, dtype="uint32") ^ p)(np.uint32(pattern))
        wrong = jax.jit(lambda w, p: (w ^ jnp.arange(words, dtype="uint32") != p).any())
        self.assert_equal(wrong(written, np.uint32(pattern)), np.False_)


class DonationTest(acceptance.AcceleratorTest):
    def test_a_donated_buffer_is_reused_and_dead(self):
        x = jnp.arange(1 << 16, dtype="float32") + 0
        address = x.unsafe_buffer_pointer()
        y = jax.jit(lambda v: v + 1, donate_argnums=0)(x)
        self.assert_equal(y, np.arange(1, 1 + (1 << 16), dtype=np.float32))
        self.assertEqual(y.unsafe_buffer_pointer(), address)
        with self.assertRaisesRegex(RuntimeError, "deleted"):
            np.asarray(x)

    def test_a_buffer_that_is_not_donated_is_kept(self):
        x = jnp.ones(1024, "float32")
        jax.jit(lambda v: v.at[0].set(5))(x).block_until_ready()
        self.assert_equal(-x, -np.ones(1024, np.float32))


if __name__ == "__main__":
    acceptance.main()
