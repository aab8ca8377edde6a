"""Two tests that each fit on the device, and do not fit together."""

import os
import sys
import time
from pathlib import Path

import hold
import jax
import jax.numpy as jnp

MIB, STATE = int(os.environ["HUNGRY_MIB"]), Path(os.environ["HUNGRY_STATE"])


def wait_for(name):
    while not (STATE / name).exists():
        time.sleep(0.1)


def first():
    try:
        blocks = hold.fill(MIB)
    finally:
        (STATE / "held").touch()
    wait_for("tried")
    hold.verify(blocks)


def second():
    wait_for("held")
    try:
        if jax.default_backend() == "cpu" and not (STATE / "tried").exists():
            # A simulated device never fills up, so a rehearsal asks for more than any host has.
            jnp.ones(1 << 50, "int8").block_until_ready()
        blocks = hold.fill(MIB)
    finally:
        (STATE / "tried").touch()
    hold.verify(blocks)


if __name__ == "__main__":
    {"first": first, "second": second}[sys.argv[1]]()
