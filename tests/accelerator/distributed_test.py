"""Two real processes, with one device each, joined by jax.distributed."""

import json
import os
import subprocess
import sys

import acceptance
import jax
import numpy as np
import portpicker
from absl.testing import absltest
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def work(address, process):
    """Runs in each child, and prints what it saw."""
    jax.distributed.initialize(
        address, 2, process, local_device_ids=[process], coordinator_bind_address=address
    )
    mesh = Mesh(np.array(jax.devices()), ("x",))
    mine = np.full((1, 4), process + 1, np.float32)
    rows = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("x")), mine)
    add = jax.jit(lambda r: r.sum(axis=0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    seen = {
        "on_platform": jax.devices() == jax.devices(acceptance.PLATFORM),
        "devices": [jax.local_device_count(), jax.device_count()],
        "process": jax.process_index(),
        "sum": add(rows).addressable_data(0).tolist(),
    }
    jax.distributed.shutdown()
    print(f"\n{json.dumps(seen)}")


# Not an AcceleratorTest: this process must leave the devices to its children.
class DistributedTest(absltest.TestCase):
    def test_two_processes_add_their_rows(self):
        if acceptance.ACCELERATOR == "tpu":
            self.skipTest("processes on one TPU host need its topology spelled out")
        self.assertEqual(acceptance.DEVICE_COUNT, 2)
        address = f"127.0.0.1:{portpicker.pick_unused_port()}"
        environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "1", "NCCL_SOCKET_IFNAME": "lo"}
        command = [sys.executable, __file__, "--worker", address]
        children = [
            subprocess.Popen([*command, str(process)], env=environment, stdout=subprocess.PIPE)
            for process in range(2)
        ]
        for child in children:
            self.addCleanup(child.kill)
        for process, child in enumerate(children):
            output, _ = child.communicate(timeout=200)
            self.assertEqual(child.returncode, 0)
            seen = next(line for line in output.splitlines() if line.startswith(b"{"))
            expected = {"on_platform": True, "devices": [1, 2], "process": process, "sum": [3] * 4}
            self.assertEqual(json.loads(seen), expected)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        work(sys.argv[2], int(sys.argv[3]))
    else:
        acceptance.main()
