"""An all-reduce over every leased device."""

from typing import Any

import google_benchmark as benchmark
import jax
import numpy as np


@benchmark.register
@benchmark.option.arg(1 << 10)
@benchmark.option.arg(1 << 20)
@benchmark.option.use_real_time()
def all_reduce(state: Any) -> None:
    if jax.device_count() < 2:
        state.skip_with_error("it needs more than one device")
        return
    mesh, rows = jax.sharding.Mesh(jax.devices(), ("x",)), jax.P("x")
    values = np.ones((jax.device_count(), state.range(0)), np.float32)
    x = jax.device_put(values, jax.NamedSharding(mesh, rows))
    total = jax.shard_map(lambda v: jax.lax.psum(v, "x"), mesh=mesh, in_specs=rows, out_specs=rows)
    compiled = jax.jit(total)
    compiled(x).block_until_ready()
    while state:
        compiled(x).block_until_ready()
    state.bytes_processed = x.nbytes * state.iterations


if __name__ == "__main__":
    benchmark.main()
