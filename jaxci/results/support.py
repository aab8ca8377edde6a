"""`support.json`: which operations a backend can run, and which tests the others block."""

import fnmatch
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from jaxci.host.stored import read_stored
from jaxci.results.changes import Change

SUPPORT = "support.json"
_KINDS = {"complex": "c[0-9]*", "f8": "f8*"}


class Status(StrEnum):
    FAILS = "fails"
    WORKS = "works"
    UNKNOWN = "unknown"


class Operation(Struct):
    operation: str  # A custom call is named by its target.
    dtype: str
    status: Status
    reason: str = ""  # Why it fails.
    passing_tests: int = 0
    # `ranked` fills in the rest, since it depends on what is declared unsupported.
    by_design: bool = False
    blocks: int = 0
    blocks_alone: int = 0

    @property
    def key(self) -> str:
        return f"{self.operation} {self.dtype}"


class Blocked(Struct):
    """The failing tests that used exactly these failing operations."""

    keys: list[str]
    tests: int
    example: str


class Support(Struct):
    backend: str
    operations: list[Operation]
    blocked: list[Blocked]
    failing_tests: int
    blocked_by_design: int = 0  # The tests that only unsupported features block.
    changes: list[Change] = []
    format: int = 1

    @property
    def unexplained(self) -> int:
        return self.failing_tests - sum(each.tests for each in self.blocked)

    def missing(self) -> list[Operation]:
        """The operations that fail and should work, ranked by the tests that each alone blocks."""
        failing = [o for o in self.operations if o.status is Status.FAILS and not o.by_design]
        return sorted(failing, key=lambda o: (-o.blocks_alone, -o.blocks, o.key))


def read_support(directory: Path) -> Support | None:
    path = directory / SUPPORT
    return read_stored(path, Support, "Run the suite again.") if path.exists() else None


def ranked(support: Support, unsupported: Sequence[str]) -> Support:
    """Counts the tests that each operation blocks, and marks what is unsupported by design."""
    declared = {each.key for each in support.operations if _is_declared(each, unsupported)}
    blocks, alone, by_design = Counter[str](), Counter[str](), 0
    for group in support.blocked:
        blocks.update(dict.fromkeys(group.keys, group.tests))
        alone[group.keys[0]] += group.tests if len(group.keys) == 1 else 0
        by_design += group.tests if declared.issuperset(group.keys) else 0
    operations = [
        replace(o, by_design=o.key in declared, blocks=blocks[o.key], blocks_alone=alone[o.key])
        for o in support.operations
    ]
    return replace(support, operations=operations, blocked_by_design=by_design)


def _is_declared(operation: Operation, unsupported: Sequence[str]) -> bool:
    names = (operation.operation, operation.dtype, operation.key)
    patterns = [_KINDS.get(word, word) for word in (" ".join(text.split()) for text in unsupported)]
    return any(fnmatch.filter(names, pattern) for pattern in patterns)


def changed_support(step: str, earlier: Support, now: Support) -> Iterator[Change]:
    before = {each.key: each.status for each in earlier.operations}
    for status, was, what in (
        (Status.FAILS, Status.WORKS, "operations that no longer work"),
        (Status.WORKS, Status.FAILS, "operations that now work"),
    ):
        if keys := [
            o.key for o in now.operations if (o.status, before.get(o.key)) == (status, was)
        ]:
            yield Change(step, what, status is Status.FAILS, keys)


def merged_support(shards: Sequence[Support]) -> Support:
    """A failure in any shard outweighs the passes of the others, as it does within one."""
    operations: dict[str, Operation] = {}
    blocked: dict[tuple[str, ...], Blocked] = {}
    for new in (operation for shard in shards for operation in shard.operations):
        old = operations.get(new.key, replace(new, passing_tests=0))
        worse = min(old, new, key=lambda each: list(Status).index(each.status))
        operations[new.key] = replace(worse, passing_tests=old.passing_tests + new.passing_tests)
    for group in (group for shard in shards for group in shard.blocked):
        blocked.setdefault(tuple(group.keys), replace(group, tests=0)).tests += group.tests
    failing = sum(shard.failing_tests for shard in shards)
    in_order = [operations[key] for key in sorted(operations)]
    return Support(shards[0].backend, in_order, list(blocked.values()), failing)
