"""Two XLA FFI kernels for the CPU and CUDA that work under jit, vmap and grad."""

from jaxci_kernels._library import PLATFORMS
from jaxci_kernels._operations import histogram, rms_norm

__version__ = "0.1.0"
__all__ = ["PLATFORMS", "histogram", "rms_norm"]
