"""Element types, with and without 64-bit mode."""

import os

import acceptance
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

NARROW = ["int8", "uint8", "int16", "int32", "uint32", "float16", "bfloat16", "float32"]


class DtypesTest(acceptance.AcceleratorTest):
    def test_the_default_follows_the_setting(self):
        x64 = os.environ.get("JAX_ENABLE_X64") == "1"
        self.assertEqual(jnp.zeros(1).dtype, "float64" if x64 else "float32")
        self.assertEqual(jnp.arange(1).dtype, "int64" if x64 else "int32")

    @parameterized.product(dtype=[*NARROW, "complex64"], x64=[False, True])
    def test_arithmetic_keeps_its_type(self, dtype, x64):
        a = np.arange(11).astype(dtype)
        with jax.enable_x64(x64):
            self.assert_equal(jax.jit(lambda v: v * v + v)(a), a * a + a)

    @parameterized.parameters(("int64", "int32"), ("float64", "float32"))
    def test_wide_input_is_narrowed_without_x64(self, wide, narrow):
        with jax.enable_x64(False):
            self.assert_equal(jnp.asarray(np.arange(4, dtype=wide)), np.arange(4, dtype=narrow))

    def test_x64_really_has_64_bits(self):
        with jax.enable_x64(True):
            self.assert_equal(jnp.array([2**40]) * 3 + 1, np.array([3 * 2**40 + 1]))
            self.assert_equal(jnp.array([1.0]) + 2.0**-40, np.array([1 + 2.0**-40]))

    @parameterized.parameters("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
    def test_conversion_rounds_as_numpy_does(self, dtype):
        values = self.rng.uniform(0.5, 100, 4096).astype(np.float32)
        converted = jnp.asarray(values).astype(dtype)
        self.assert_equal(converted.astype(np.float32), values.astype(dtype).astype(np.float32))

    def test_special_values(self):
        quotients = jnp.array([1, -1, 0], "float32") / jnp.zeros(3, "float32")
        self.assert_equal(quotients, np.array([np.inf, -np.inf, np.nan], np.float32))

    def test_integers_wrap(self):
        self.assert_equal(jnp.array([2**31 - 1], "int32") + 1, np.array([-(2**31)], np.int32))


if __name__ == "__main__":
    acceptance.main()
