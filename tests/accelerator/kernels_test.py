"""This workspace's FFI kernels, against NumPy."""

import acceptance
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jaxci_kernels import PLATFORMS, histogram, rms_norm


def reference_rms_norm(x, scale, xp=np):
    x = x.astype(np.float64) if xp is np else x
    return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale


def reference_histogram(indices, weights, bins):
    hits = indices[..., None] == np.arange(bins)
    return (hits * weights[..., None]).sum(axis=-2, dtype=weights.dtype)


class KernelTest(acceptance.AcceleratorTest):
    def setUp(self):
        super().setUp()
        self.require_kernels()
        self.assertIn(acceptance.PLATFORM, PLATFORMS, "build with --config=cuda")


class RmsNormTest(KernelTest):
    # The last two are wider than a CUDA block, and have more rows than the grid has blocks.
    @parameterized.parameters([(1,)], [(3, 7)], [(2, 3, 256)], [(5, 1001)], [(70000, 2)])
    def test_matches_numpy(self, shape):
        x, scale = self.normal(*shape), self.normal(shape[-1])
        self.assert_close(jax.jit(rms_norm)(x, scale), reference_rms_norm(x, scale), 1e-6)

    def test_float64(self):
        x, scale = self.normal(4, 300, dtype=np.float64), self.normal(300, dtype=np.float64)
        with jax.enable_x64(True):
            self.assert_close(rms_norm(x, scale), reference_rms_norm(x, scale), 1e-14)

    def test_zeros_and_no_rows(self):
        for x in np.zeros((2, 8), np.float32), np.zeros((0, 8), np.float32):
            self.assert_equal(rms_norm(x, np.ones(8, np.float32)), x)

    def test_is_a_custom_call(self):
        self.assertIn("jaxci_rms_norm", jax.jit(rms_norm).lower(*[self.normal(4)] * 2).as_text())

    @parameterized.parameters((0, None), (None, 0), (0, 0))
    def test_vmap(self, x_axis, scale_axis):
        xs, scales = self.normal(3, 5, 16), self.normal(3, 16)
        x, scale = xs if x_axis == 0 else xs[0], scales if scale_axis == 0 else scales[0]
        expected = reference_rms_norm(x, scale[..., None, :])
        self.assert_close(jax.vmap(rms_norm, (x_axis, scale_axis))(x, scale), expected, 1e-6)

    def test_grad(self):
        x, scale = self.normal(4, 33), self.normal(33)

        def gradients(norm):
            return jax.jit(jax.grad(lambda *a: jnp.sin(norm(*a)).sum(), (0, 1)))(x, scale)

        expected = gradients(lambda *a: reference_rms_norm(*a, xp=jnp))
        for ours, theirs in zip(gradients(rms_norm), expected, strict=True):
            self.assert_close(ours, np.asarray(theirs), 1e-5)

    def test_bad_arguments_are_named(self):
        with self.assertRaisesRegex(ValueError, "scale must be one row"):
            rms_norm(self.normal(2, 4), self.normal(3))
        with self.assertRaisesRegex(TypeError, "x must be float32 or float64"):
            rms_norm(np.ones(3, np.int32), self.normal(3))


class HistogramTest(KernelTest):
    def sample(self, *shape, bins):
        """Some of the indices are out of range, at both ends."""
        return self.rng.integers(-2, bins + 2, shape, np.int32), self.whole_numbers(*shape)

    @parameterized.parameters(((0,), 3), ((1,), 1), ((1000,), 17), ((2, 3, 300), 64))
    def test_matches_numpy(self, shape, bins):
        indices, weights = self.sample(*shape, bins=bins)
        actual = jax.jit(histogram, static_argnums=2)(indices, weights, bins)
        self.assert_equal(actual, reference_histogram(indices, weights, bins))

    def test_64_bit_indices_do_not_wrap_into_range(self):
        with jax.enable_x64(True):
            actual = histogram(np.array([1, 2**32 + 1, -(2**32)]), np.array([0.1, 2.0, 4.0]), 2)
            self.assert_equal(actual, np.array([0, 0.1]))

    def test_vmap_with_shared_indices(self):
        indices, weights = self.sample(4, 50, bins=9)
        actual = jax.vmap(lambda w: histogram(indices[0], w, 9))(weights)
        self.assert_equal(actual, reference_histogram(indices[:1], weights, 9))

    def test_grad_under_vmap(self):
        indices, weights = self.sample(3, 40, bins=5)
        factors = self.whole_numbers(5)
        gradient = jax.grad(lambda i, w: (histogram(i, w, 5) * factors).sum(), argnums=1)
        expected = np.where((indices >= 0) & (indices < 5), factors[indices % 5], np.float32(0))
        self.assert_equal(jax.jit(jax.vmap(gradient))(indices, weights), expected)

    def test_the_handler_rejects_mismatched_buffers(self):
        call = jax.ffi.ffi_call("jaxci_histogram", jax.ShapeDtypeStruct((4,), np.float32))
        with self.assertRaisesRegex(Exception, "expected int32 indices"):
            call(np.zeros(8, np.int32), np.zeros(7, np.float32)).block_until_ready()


if __name__ == "__main__":
    acceptance.main()
