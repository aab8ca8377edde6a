"""A JAX plugin whose starts go as a test tells them to."""

# Each start takes the next word of the file `fate`, and the last word holds from then on.
FRAGILE_BACKEND = """
import os
from jax._src import xla_bridge

def start():
    with open("starts", "a") as starts:
        starts.write("x")
        number = starts.tell()
    with open("fate") as file:
        fate = file.read().split()[:number][-1]
    if fate == "raise":
        raise RuntimeError("the device does not answer")
    if fate == "abort":
        os.abort()
    return xla_bridge.make_cpu_client()

def initialize():
    xla_bridge.register_backend_factory("ext", start, priority=500, fail_quietly=False)
"""
