"""What `jaxci reduce` found. The suite run that it starts hands this back in a directory."""

from msgspec import Struct

CAPTURED, REDUCED, REDUCTION = "captured", "reduced", "reduction.json"
REPRODUCER = ("module.mlir", "inputs.npz", "run.py")


class Reduction(Struct):
    test: str
    cause: str
    message: str  # That of the smallest program.
    operations_before: int
    operations: int
    keys: list[str]  # Each operation that is left, with its dtype.
    tries: int = 0
    is_out_of_time: bool = False
    backend: str = ""
    python: str = ""
    format: int = 1
