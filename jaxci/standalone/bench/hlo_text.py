"""Lists the instructions of an optimised HLO module.

It reads XLA's printed form, since jaxlib gives Python neither their shapes nor their attributes.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

# These compute nothing, and move no data.
FREE = frozenset({"parameter", "constant", "tuple", "get-tuple-element", "bitcast"})
_COMPUTATION = re.compile(r"(?:ENTRY )?%([\w.-]+) ")
_INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(")
_CALLED = re.compile(r"\b(?:calls|to_apply)=%([\w.-]+)")
_RUN = re.compile(r"\b(?:calls|to_apply|body|condition|\w+_computations?)=\{?((?:%[\w.-]+,? ?)+)")
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,<=]*)\]")


class Instruction(NamedTuple):
    computation: str
    name: str
    shape: str
    opcode: str
    line: str

    def attribute(self, name: str) -> str:
        """The value of a quoted attribute, such as custom_call_target or op_name."""
        found = re.search(rf'\b{name}="((?:[^"\\]|\\.)*)"', self.line)
        return found[1] if found else ""


def instructions_in(text: str) -> list[Instruction]:
    found, computation = [], ""
    for line in text.splitlines():
        if heading := _COMPUTATION.match(line):
            computation = heading[1]
        elif instruction := _INSTRUCTION.match(line):
            name, shape, opcode = instruction.groups()
            found.append(Instruction(computation, name, shape, opcode, line))
    return found


def outside_fusions(instructions: list[Instruction]) -> list[Instruction]:
    """The instructions that do work, without those inside fusions and reducers."""
    callers = [each for each in instructions if each.opcode not in ("call", "async-start")]
    inner = {name for each in callers for name in _CALLED.findall(each.line)}
    return [i for i in instructions if i.computation not in inner and i.opcode not in FREE]


def runs_of_computations(instructions: list[Instruction]) -> Counter[str]:
    """How often each computation runs. A branch, or a loop of unknown length, counts once."""
    runs = Counter({instructions[-1].computation: 1})
    for each in reversed(instructions):  # XLA prints a computation before those that call it.
        if each.opcode in ("while", "call", "conditional", "async-start"):
            trips = _TRIPS.search(each.line)
            for name in re.findall(r"%([\w.-]+)", " ".join(_RUN.findall(each.line))):
                runs[name] += runs[each.computation] * (int(trips[1]) if trips else 1)
    return runs


def bytes_of(shape: str) -> int:
    """The size of an array, or of all the arrays in a tuple."""
    return sum(
        (math.prod(map(int, re.findall(r"\d+", sizes))) * int(bits or 8) + 7) // 8
        for _, bits, sizes in _ARRAY.findall(shape)
    )
