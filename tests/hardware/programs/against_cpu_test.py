"""The kernels on the default device, against the same calls on the CPU."""

import jax
import numpy as np
import pytest

from jaxci_kernels import histogram, rms_norm


def on_both(function, *arguments):
    results = []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.enable_x64(True):
            result = jax.jit(function)(*jax.device_put(arguments, device))
        assert result.devices() == {device}
        results.append(np.asarray(result))
    return results


# The shapes straddle a block's 256 threads and a grid's 65,535 blocks.
@pytest.mark.parametrize("shape", [(1, 1), (3, 255), (3, 257), (64, 4096), (70000, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rms_norm(shape, dtype):
    rng = np.random.default_rng(0)
    x, scale = (rng.standard_normal(size).astype(dtype) for size in (shape, shape[-1]))
    actual, expected = on_both(rms_norm, x, scale)
    # Both add the squares in float64, in different orders.
    tolerance = 1e-6 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=tolerance, equal_nan=False)


@pytest.mark.parametrize("shape", [(1,), (5, 257), (65535 * 256 + 7,)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_histogram(shape, dtype):
    rng = np.random.default_rng(0)
    # Small whole numbers, whose sums are exact in any order. Some indices are out of range.
    indices, weights = rng.integers(-2, 1002, shape, np.int32), rng.integers(1, 9, shape, np.int8)
    actual, expected = on_both(lambda i, w: histogram(i, w, 1000), indices, weights.astype(dtype))
    np.testing.assert_array_equal(actual, expected)
