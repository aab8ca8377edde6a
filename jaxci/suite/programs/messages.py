"""The requests to a worker that tries programs. It answers each with `Tried`.

It has a current program, of which requests take parts, and remembers the one that it last tried.
"""

from msgspec import Struct


class Trying(Struct, frozen=True, kw_only=True):
    seconds: float = 0.0
    compare: bool = True  # Whether to run it on the CPU too.


class LoadProgram(Trying, frozen=True, tag="load"):
    directory: str  # With module.mlir, and perhaps inputs.npz.


class OperationAlone(Trying, frozen=True, tag="alone"):
    sample: str  # A module that has the operation.
    key: str


class PartOfProgram(Trying, frozen=True, tag="part"):
    operations: list[int]  # By their places in `main`. The others' results become inputs.


class EnterBlock(Trying, frozen=True, tag="enter"):
    operation: int
    block: int


class KeepProgram(Struct, frozen=True, tag="keep"):
    """Makes the last one the current program, and saves it."""

    directory: str
