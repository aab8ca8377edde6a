"""Reads a test's output and its last StableHLO module. After a crash the harness does it."""

import os
from pathlib import Path

MAX_OUTPUT_BYTES = 1 << 20
MAX_HLO_BYTES = 16 << 20


def read_output(fd: int) -> str:
    """The worker's stdout and stderr, less the middle if they are huge."""
    size, half = os.fstat(fd).st_size, MAX_OUTPUT_BYTES // 2
    if size <= MAX_OUTPUT_BYTES:
        return os.pread(fd, size, 0).decode(errors="replace")
    gap = b"\n[jaxci left out %d bytes here]\n" % (size - MAX_OUTPUT_BYTES)
    return (os.pread(fd, half, 0) + gap + os.pread(fd, half, size - half)).decode(errors="replace")


def last_hlo(directory: Path) -> str:
    """The last module that JAX dumped on its way to the compiler."""
    dumps = sorted(
        directory.glob("jax_ir*_compile.mlir"), key=lambda p: int(p.name[6:].split("_")[0])
    )
    if not dumps or dumps[-1].stat().st_size > MAX_HLO_BYTES:
        return ""
    return dumps[-1].read_text(errors="replace")


def clear_hlo(directory: Path) -> None:
    for path in directory.glob("*"):
        path.unlink()
