"""What XLA's GPU compiler made of one program, in numbers."""

from typing import Annotated

from msgspec import Meta, Struct

# A pull request's code can write these, and they must fit in a float.
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
# The field that holds each part of a program's memory.
MEMORY_PARTS = {
    "arguments": "argument_bytes",
    "outputs": "output_bytes",
    "temporaries": "temporary_bytes",
}


class Buffers(Struct, frozen=True):
    source: str  # The argument or operation.
    bytes: Count


class Collectives(Struct, frozen=True):
    count: Count
    bytes: Count  # Of their results, on each GPU.


class Figures(Struct, frozen=True):
    """The figures of one program on one GPU. docs/compile.md explains them."""

    architecture: str
    peak_bytes: Count
    limit_bytes: Count
    argument_bytes: Count
    output_bytes: Count
    temporary_bytes: Count
    largest_buffers: list[Buffers]
    compile_seconds: float
    library_calls: dict[str, Count]
    collectives: dict[str, Collectives]
    kernels: Count
    written_bytes: Count
    operations: Count
    hlo: str = ""  # Relative to the results directory, as is the next.
    ptx: str = ""
