"""Decides which operations work, from the tests and from running each one alone. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from jaxci.results.support import Blocked, Operation, Status, Support
from jaxci.suite.programs.usage import Usage


class Probe(NamedTuple):
    """What an operation did alone."""

    status: Status
    reason: str = ""
    inside: frozenset[str] = frozenset()  # The operations in its regions, such as a reducer's.


def support_of(backend: str, usage: Usage, probes: Mapping[str, Probe], failed: int) -> Support:
    statuses = {key: _status(key, usage, probes) for key in usage.keys}
    reasons = {key: probes[key].reason for key in probes if statuses[key] is Status.FAILS}
    # If a program raised and all its operations but one are known to work, that one is at fault.
    for suspects in set(usage.failures.values()):
        doubtful = [key for key in suspects.keys if statuses[key] is not Status.WORKS]
        if suspects.are_of_one_program and len(doubtful) == 1 and doubtful[0] not in reasons:
            reasons[doubtful[0]] = "a program failed in which every other operation works"
    statuses |= dict.fromkeys(reasons, Status.FAILS)
    tests: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for test, suspects in usage.failures.items():
        if blockers := suspects.keys.intersection(reasons):
            tests[blockers].append(test)
    blocked = [Blocked(sorted(keys), len(ids), min(ids)) for keys, ids in tests.items()]
    operations = [
        Operation(*_split(key), status, reasons.get(key, ""), usage.passes[key])
        for key, status in sorted(statuses.items())
    ]
    return Support(backend, operations, sorted(blocked, key=lambda each: each.keys), failed)


def keys_to_probe(usage: Usage) -> list[str]:
    """The operations of failing tests, the commonest first.

    Those that a passing test also ran are included, since a test can pass with a wrong answer.
    """
    counts = Counter(key for suspects in usage.failures.values() for key in suspects.keys)
    return sorted(counts, key=lambda key: (-counts[key], key))


def _status(key: str, usage: Usage, probes: Mapping[str, Probe]) -> Status:
    probe = probes.get(key, Probe(Status.UNKNOWN))
    others = [probes[other] for other in probe.inside - {key} if other in probes]
    is_bystander = any(o.status is Status.FAILS and key not in o.inside for o in others)
    if probe.status is Status.FAILS and not is_bystander:
        return Status.FAILS
    return Status.WORKS if usage.passes[key] or probe.status is Status.WORKS else Status.UNKNOWN


def _split(key: str) -> tuple[str, str]:
    operation, _, dtype = key.rpartition(" ")
    return operation, dtype
