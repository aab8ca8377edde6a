"""`hold.py MIB` fills that much device memory, keeps it until its input ends, and reads it back."""

import os
import sys

import jax.numpy as jnp
import numpy as np


def fill(mib):
    # In blocks, since XLA's autotuner makes copies of a program's output. A power of two packs
    # into the allocator's regions without gaps.
    block = min(512, 1 << ((mib // 8).bit_length() - 1))
    numbers = np.arange(mib // block, dtype=np.int32)
    return [jnp.full(block << 18, number).block_until_ready() for number in numbers]


def verify(blocks):
    assert [int(block[-1]) for block in blocks] == list(range(len(blocks)))


if __name__ == "__main__":
    blocks = fill(int(sys.argv[1]))
    print(f"holding {sum(block.nbytes for block in blocks) >> 20} {os.getpid()}", flush=True)
    sys.stdin.read()
    verify(blocks)
