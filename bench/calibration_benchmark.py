"""Six JAX benchmarks for `jaxci bench calibrate`.

An iteration makes ten calls. Those that SLOWER names make eleven, which is a real 10% slowdown.
With CALLS=20 it is 5%.
"""

import os
from collections.abc import Callable
from typing import Any

import google_benchmark as benchmark
import jax
import jax.numpy as jnp
import numpy as np


def register(name: str, function: Callable[[jax.Array], jax.Array], *shape: int) -> None:
    is_slower = name in os.environ.get("SLOWER", "").split(",")
    calls = range(int(os.environ.get("CALLS", 10)) + is_slower)

    def run(state: Any) -> None:
        x = jax.device_put(np.random.default_rng(0).standard_normal(shape, np.float32))
        compiled = jax.jit(function)
        compiled(x).block_until_ready()
        while state:
            for _ in calls:
                compiled(x).block_until_ready()

    benchmark.register(run, name=name)


register("dispatch", jnp.negative, 1)
register("matmul", lambda x: x @ x, 128, 128)
register("elementwise", lambda x: jnp.tanh(x) * x + 1, 1 << 16)
register("reduce", lambda x: x.sum(axis=0), 256, 256)
register("softmax", jax.nn.softmax, 64, 512)
register("sort", jnp.sort, 1024)

if __name__ == "__main__":
    benchmark.main()
