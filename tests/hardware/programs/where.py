"""Adds three numbers, and prints where as JSON."""

import json
import os

import jax
import jaxlib

total = jax.numpy.ones(3).sum()
assert total == 3
device = total.device
backend = " ".join(device.client.platform_version.split())
answer = {
    "platform": "gpu" if device.platform == "cuda" else device.platform,
    "count": jax.device_count(),
    "leased": os.environ.get("JAXCI_LEASED_DEVICES"),
    "software": f"jax {jax.__version__}, jaxlib {jaxlib.__version__}, {backend}",
}
print(json.dumps(answer))
