"""Makes a benchmark of an HLO or StableHLO file."""

import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import jax

from .compilations import COMPILATIONS
from .compiler_module import BadModule, CompilerModule
from .driver import Benchmark, connect, serve
from .state import State


def _read(path: str, name: str) -> CompilerModule:
    try:
        return CompilerModule(Path(path), name)
    except BadModule as error:
        sys.exit(str(error))


def print_device_count(path: str, name: str) -> None:
    """Prints how many devices the module needs, or 0 for all. It starts no backend."""
    module = _read(path, name)
    print(module.partitions * module.replicas)


def _devices(module: CompilerModule) -> list[Any]:
    found: list[Any] = jax.devices()
    count = module.partitions * module.replicas or len(found)
    if count > len(found):
        raise ValueError(f"it needs {count} devices, and {jax.default_backend()} has {len(found)}")
    return found[:count]


def _run(module: CompilerModule, state: State) -> None:
    devices = _devices(module)
    started = perf_counter()
    executable = module.compile(devices)
    COMPILATIONS.add(perf_counter() - started)
    inputs = [module.input(n, executable, devices) for n in range(module.input_count)]
    jax.block_until_ready(inputs)
    donated = None
    while state:
        outputs = executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
        for shards in outputs:
            for shard in shards:
                shard.block_until_ready()
        state.ran(executable, outputs)
        if donated is None:
            donated = [number for number, value in enumerate(inputs) if value.is_deleted()]
        if donated:
            state.pause_timing()
            for number in donated:
                inputs[number] = module.input(number, executable, devices).block_until_ready()
            state.resume_timing()
        del outputs  # Or two iterations' results would have to fit on the device.


def main(path: str, name: str) -> None:
    channel = connect()
    jax.config.update("jax_enable_x64", True)  # Or wide inputs would be narrowed.
    module = _read(path, name)
    serve(channel, {name: Benchmark(lambda state: _run(module, state), name)})
