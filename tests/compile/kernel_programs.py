"""This repository's CUDA kernels inside jit, vmap and grad."""

import jax

from jaxci_kernels import histogram, rms_norm

rows = jax.ShapeDtypeStruct((64, 1024), "float32")
scale = jax.ShapeDtypeStruct((1024,), "float32")
indices = jax.ShapeDtypeStruct((64, 1024), "int32")


def binned(indices, weights):
    return histogram(indices, weights, bins=256)


# Squared, so that each gradient needs the kernel's own result.
PROGRAMS = {
    "rms_norm": (rms_norm, rows, scale),
    "rms_norm vmap": (jax.vmap(rms_norm), rows, rows),
    "rms_norm grad": (jax.grad(lambda x, s: (rms_norm(x, s) ** 2).sum(), (0, 1)), rows, scale),
    "histogram": (binned, indices, rows),
    "histogram vmap": (jax.vmap(binned), indices, rows),
    "histogram grad": (jax.grad(lambda i, w: (binned(i, w) ** 2).sum(), 1), indices, rows),
}
