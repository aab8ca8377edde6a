"""Makes GPUs that are not there JAX's default backend. It uses parts of JAX that are private.

A program file then sees what it would on the real machine: `jax.devices()` gives those GPUs, and
`jax.default_backend()` is "gpu". They can be compiled for, but can hold no array.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax._src import xla_bridge
from jax.experimental import topologies

from .targets import Target

_T = TypeVar("_T")
# What JAX raises when it tries to run an eager operation there.
_CANNOT_RUN = ("Executable' object has no attribute", "not available with compile-only client")


def install(target: Target) -> None:
    devices = topologies.get_topology_desc(
        platform="cuda", target_config=target.spec, topology=target.topology
    ).devices
    xla_bridge.backends()["cuda"] = xla_bridge._default_backend = devices[0].client
    xla_bridge.get_backend.cache_clear()
    jax.local_device_count = lambda backend=None: len(jax.local_devices(backend=backend))
    lower = jax.stages.Traced.lower

    @functools.wraps(lower)
    def lower_for_gpu(*arguments: Any, **options: Any) -> Any:
        with jax.default_device(None):
            return lower(*arguments, **options)

    jax.stages.Traced.lower = lower_for_gpu


def with_arrays_on_cpu(function: Callable[[], _T]) -> _T:
    """Calls a function that may make real arrays, such as a random key."""
    with jax.default_device(jax.devices("cpu")[0]):
        return function()


def on_gpu_if_possible(function: Callable[[], _T]) -> _T:
    """Calls a function with the GPU as the default device, or failing that with the CPU.

    The GPU comes first because tracing can ask which device is the default.
    """
    try:
        return function()
    except Exception as error:
        if not tried_to_run(error):
            raise
    return with_arrays_on_cpu(function)


def tried_to_run(error: BaseException) -> bool:
    return any(text in str(error) for text in _CANNOT_RUN)
