"""What XLA compiled for one iteration of a benchmark. All of it is exact, but for the profile."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, Struct

from jaxci.figures import Count

# The code under test can write these, and a ratio of them must have a logarithm.
Amount = Annotated[float, Meta(ge=0, le=1e300)]


class CompiledProgram(Struct):
    name: str
    fingerprint: str  # Of the optimised HLO, without names and source lines.
    runs: Count  # In one iteration.
    flops: Amount
    bytes_accessed: Amount
    argument_bytes: Count  # On each device, as are the next two.
    output_bytes: Count
    temporary_bytes: Count
    opcodes: dict[str, Count]  # The operations outside fusions, such as fusion, dot and copy.

    @property
    def memory(self) -> int:
        return self.argument_bytes + self.output_bytes + self.temporary_bytes


class Outputs(Struct, omit_defaults=True):
    """How a compiler module's outputs look, and on the head how they differ from the base's."""

    elements: int
    not_finite: int
    wrong: int | None = None
    difference: str = ""


class Compiled(Struct, omit_defaults=True):
    programs: list[CompiledProgram] = []
    operation_seconds: dict[str, float] = {}  # For an iteration. Only a slower one is profiled.
    outputs: Outputs | None = None
    source: str = ""  # A digest of a compiler module's file.
    software: str = ""  # A digest of the side's versions and variables.
    error: str = ""  # Why the programs are unknown.

    @property
    def largest(self) -> CompiledProgram | None:
        return max(self.programs, key=lambda program: program.memory, default=None)

    @property
    def peak_memory(self) -> int:
        return self.largest.memory if self.largest else 0

    @property
    def flops(self) -> float:
        return sum(program.runs * program.flops for program in self.programs)

    @property
    def bytes_accessed(self) -> float:
        return sum(program.runs * program.bytes_accessed for program in self.programs)

    @property
    def runs(self) -> Counter[str]:
        """How often an iteration runs each program, by fingerprint."""
        return sum((Counter({p.fingerprint: p.runs}) for p in self.programs), Counter())

    @property
    def opcodes(self) -> Counter[str]:
        each = ({name: p.runs * n for name, n in p.opcodes.items()} for p in self.programs)
        return sum(map(Counter, each), Counter())
