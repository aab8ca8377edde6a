"""The sharded programs of the acceptance tests, which tests/compile also compiles for GPUs."""

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# How the two operands of a matrix product are split.
SPLITS = {
    "rows": (("x", None), (None, None)),
    "columns": ((None, None), (None, "x")),
    "contraction": ((None, "x"), ("x", None)),
}
COLLECTIVES = {
    "all_reduce": lambda row: lax.psum(row, "x"),
    "all_reduce_max": lambda row: lax.pmax(row, "x"),
    "all_gather": lambda row: lax.all_gather(row, "x"),
    "reduce_scatter": lambda row: lax.psum_scatter(row, "x"),
    "all_to_all": lambda row: lax.all_to_all(row, "x", 0, 0),
    "ring": lambda row: lax.ppermute(row, "x", _ring(jax.device_count())),
}


def _ring(count):
    return [(i, (i + 1) % count) for i in range(count)]


def sharding(*axes):
    return NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec(*axes))


def matmul():
    return jax.jit(lambda x, y: x @ y, out_shardings=sharding("x", None))


def collective(name):
    """Gives device i row i of its argument, and stacks what the devices return."""
    split = sharding("x")
    mapped = jax.shard_map(
        lambda block: COLLECTIVES[name](block[0])[None],
        mesh=split.mesh,
        in_specs=split.spec,
        out_specs=split.spec,
    )
    return jax.jit(mapped)
