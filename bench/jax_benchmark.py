"""Matrix products, dispatch, compilation and this workspace's kernels, on one device."""

import functools
from collections.abc import Callable
from typing import Any

import google_benchmark as benchmark
import jax
import jax.numpy as jnp
import numpy as np

from jaxci_kernels import histogram, rms_norm

_SHAPES = ((128, 128, 128), (512, 512, 512), (1024, 256, 1024), (1, 4096, 1024))
_BINS = 256


def normal(*shape: int, dtype: str = "float32") -> jax.Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)


def time_calls(state: Any, function: Callable[..., jax.Array], *arguments: jax.Array) -> None:
    """JAX returns before the device is done, so each iteration waits. Compiling is not timed."""
    compiled = jax.jit(function)
    compiled(*arguments).block_until_ready()
    while state:
        compiled(*arguments).block_until_ready()


def register(name: str, function: Callable[..., None], *arguments: object) -> None:
    timed = benchmark.option.use_real_time()(functools.partial(function, *arguments))
    benchmark.register(timed, name=name)


def matmul(m: int, k: int, n: int, dtype: str, state: Any) -> None:
    time_calls(state, jnp.matmul, normal(m, k, dtype=dtype), normal(k, n, dtype=dtype))
    rate = benchmark.Counter.kIsIterationInvariantRate
    state.counters["FLOP/s"] = benchmark.Counter(2 * m * k * n, rate)


def jit_dispatch(state: Any) -> None:
    time_calls(state, jnp.negative, normal(1))


def eager_dispatch(state: Any) -> None:
    x = normal(1)
    (x + x).block_until_ready()
    while state:
        (x + x).block_until_ready()


def layers(x: jax.Array) -> jax.Array:
    for _ in range(4):
        x = jax.nn.softmax(jnp.tanh(x @ x))
    return x


def compile_layers(state: Any) -> None:
    x = normal(128, 128)
    jax.config.update("jax_enable_compilation_cache", False)
    while state:
        state.pause_timing()
        lowered = jax.jit(lambda v: layers(v)).lower(x)  # A new function misses JAX's caches.
        state.resume_timing()
        lowered.compile()


def run_layers(state: Any) -> None:
    time_calls(state, layers, normal(128, 128))


def plain_rms_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale


def plain_histogram(indices: jax.Array, weights: jax.Array, bins: int) -> jax.Array:
    return jnp.zeros(bins, weights.dtype).at[indices].add(weights)


def normalise(function: Callable[..., jax.Array], state: Any) -> None:
    x = normal(512, 1024)
    time_calls(state, function, x, normal(1024))
    state.bytes_processed = 2 * x.nbytes * state.iterations


def count(function: Callable[..., jax.Array], state: Any) -> None:
    indices = jnp.asarray(np.random.default_rng(0).integers(0, _BINS, 1 << 18), "int32")
    time_calls(state, functools.partial(function, bins=_BINS), indices, normal(1 << 18))
    state.items_processed = indices.size * state.iterations


for shape in _SHAPES:
    for kind in ("float32", "bfloat16"):
        register(f"matmul/{'x'.join(map(str, shape))}/{kind}", matmul, *shape, kind)
register("dispatch/jit", jit_dispatch)
register("dispatch/eager", eager_dispatch)
register("layers/compile", compile_layers)
register("layers/run", run_layers)
register("rms_norm/kernel", normalise, rms_norm)
register("rms_norm/jnp", normalise, plain_rms_norm)
register("histogram/kernel", count, histogram)
register("histogram/jnp", count, plain_histogram)

if __name__ == "__main__":
    benchmark.main()
