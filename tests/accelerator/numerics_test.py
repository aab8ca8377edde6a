"""Matrix products and convolutions, against NumPy in float64."""

import acceptance
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

# A few roundings of the type. float32's is far below what TF32 or bfloat16 passes could meet.
TOLERANCE = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def reference_convolution(images, filters, stride):
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], filters)


def convolve(images, filters, stride=1):
    return jax.lax.conv(images, filters, (stride, stride), "VALID", precision="highest")


def exact(array):
    return array.astype(np.float64)


class MatmulTest(acceptance.AcceleratorTest):
    @parameterized.product(dtype=list(TOLERANCE), sizes=[(1, 64, 1), (127, 65, 33), (512,) * 3])
    def test_highest_precision(self, dtype, sizes):
        m, k, n = sizes
        a, b = abs(self.normal(m, k, dtype=dtype)), abs(self.normal(k, n, dtype=dtype))
        product = jnp.matmul(a, b, precision="highest")
        self.assertEqual(product.dtype, dtype)
        self.assert_close(product, exact(a) @ exact(b), TOLERANCE[dtype])

    def test_default_precision_is_no_worse_than_bfloat16(self):
        a, b = self.normal(8, 96, 128), self.normal(8, 128, 64)
        self.assert_close(jnp.matmul(a, b), exact(a) @ exact(b), TOLERANCE["bfloat16"])

    def test_int8_accumulates_exactly(self):
        a, b = self.rng.integers(-128, 128, (2, 256, 256), np.int8)
        product = jnp.matmul(a, b, preferred_element_type=jnp.int32)
        self.assert_equal(product, a.astype(np.int32) @ b.astype(np.int32))

    def test_repeats_give_the_same_bits(self):
        a = jnp.asarray(self.normal(512, 512))
        first = np.asarray(a @ a)
        for _ in range(10):
            self.assert_equal(a @ a, first)

    def test_solver_library(self):
        a, x = self.normal(64, 64) + 32 * np.eye(64, dtype=np.float32), self.normal(64)
        self.assert_close(jnp.linalg.solve(a, a @ x), exact(x), 1e-3)


class ConvolutionTest(acceptance.AcceleratorTest):
    @parameterized.product(dtype=["float32", "bfloat16"], stride=[1, 2])
    def test_forward(self, dtype, stride):
        images = self.normal(2, 8, 17, 19, dtype=dtype)
        filters = self.normal(16, 8, 3, 3, dtype=dtype)
        expected = reference_convolution(exact(images), exact(filters), stride)
        # cuDNN may choose Winograd's or an FFT algorithm, which round more.
        tolerance = max(TOLERANCE[dtype], 1e-4)
        self.assert_close(convolve(images, filters, stride), expected, tolerance)

    def test_filter_gradient(self):
        images, filters = self.normal(2, 4, 12, 12), self.normal(8, 4, 3, 3)
        cotangent = self.normal(2, 8, 10, 10)
        actual = jax.grad(lambda f: (convolve(images, f) * cotangent).sum())(filters)
        swapped = [exact(array).swapaxes(0, 1) for array in (images, cotangent)]
        self.assert_close(actual, reference_convolution(*swapped, 1).swapaxes(0, 1), 1e-4)


if __name__ == "__main__":
    acceptance.main()
