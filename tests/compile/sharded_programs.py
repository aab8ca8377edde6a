"""The acceptance suite's sharded matrix products and collectives."""

import jax
import sharded

N = jax.device_count()


def matrix(axes):
    return jax.ShapeDtypeStruct((32 * N, 32 * N), "float32", sharding=sharded.sharding(*axes))


rows = jax.ShapeDtypeStruct((N, N, 100), "float32", sharding=sharded.sharding("x"))
PROGRAMS = {name: (sharded.collective(name), rows) for name in sharded.COLLECTIVES} | {
    f"matmul by {name}": (sharded.matmul(), *map(matrix, split))
    for name, split in sharded.SPLITS.items()
}
