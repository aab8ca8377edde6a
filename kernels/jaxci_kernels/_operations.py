"""The operations, with their derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def rms_norm(x: Array, scale: Array, eps: float = 1e-6) -> Array:
    """`x / sqrt(mean(x**2) + eps) * scale` along the last axis, in one pass over memory."""
    x, scale = _as_float(x, "x"), jnp.asarray(scale)
    if x.ndim == 0 or scale.shape != x.shape[-1:]:
        raise ValueError(f"scale must be one row of x, but they are {scale.shape} and {x.shape}")
    return _rms_norm(x, scale.astype(x.dtype), eps)


def histogram(indices: Array, weights: Array, bins: int) -> Array:
    """Adds each weight to the bin that its index names, along the last axis.

    Indices outside `range(bins)` are dropped. On a GPU the order of additions varies.
    """
    indices, weights = jnp.asarray(indices), _as_float(weights, "weights")
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim == 0 or indices.shape != weights.shape:
        raise ValueError(f"indices {indices.shape} and weights {weights.shape} must be like rows")
    if not 0 < bins < 2**31:
        raise ValueError(f"bins must be from 1 to 2**31 - 1, not {bins}")
    if indices.dtype.itemsize > 4:  # Narrowing alone could wrap one into range.
        indices = jnp.clip(indices, None if indices.dtype.kind == "u" else -1, bins)
    return _histogram(indices.astype(jnp.int32), weights, bins)


def _as_float(value: Array, name: str) -> Array:
    array = jnp.asarray(value)
    if array.dtype not in (jnp.float32, jnp.float64):
        raise TypeError(f"{name} must be float32 or float64, not {array.dtype}")
    return array


def _call(name: str, shape: tuple[int, ...], first: Array, second: Array, **attrs: object) -> Array:
    result = jax.ShapeDtypeStruct(shape, second.dtype)
    # The kernels take leading axes as rows, so a batch is still one call.
    return jax.ffi.ffi_call(name, result, vmap_method="broadcast_all")(first, second, **attrs)


def _rms_norm_call(x: Array, scale: Array, eps: float) -> Array:
    return _call("jaxci_rms_norm", x.shape, x, scale, eps=np.float64(eps))


def _rms_norm_jvp(
    eps: float, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, scale), (dx, dscale) = primals, tangents
    inverse = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + eps)
    unit = x * inverse
    dunit = inverse * (dx - unit * jnp.mean(unit * dx, axis=-1, keepdims=True))
    return _rms_norm(x, scale, eps), dunit * scale + unit * dscale


_rms_norm = jax.custom_jvp(_rms_norm_call, nondiff_argnums=(2,))
_rms_norm.defjvp(_rms_norm_jvp)


def _histogram_call(indices: Array, weights: Array, bins: int) -> Array:
    return _call("jaxci_histogram", (*indices.shape[:-1], bins), indices, weights)


def _histogram_forward(indices: Array, weights: Array, bins: int) -> tuple[Array, Array]:
    return _histogram(indices, weights, bins), indices


def _histogram_backward(bins: int, indices: Array, cotangent: Array) -> tuple[None, Array]:
    gathered = jnp.take_along_axis(cotangent, jnp.clip(indices, 0, bins - 1), axis=-1)
    return None, jnp.where((indices >= 0) & (indices < bins), gathered, 0)


_histogram = jax.custom_vjp(_histogram_call, nondiff_argnums=(2,))
_histogram.defvjp(_histogram_forward, _histogram_backward)
