"""Reads the launcher's `jaxci: lease` lines and device errors from a test's log."""

import re
from typing import NamedTuple

from jaxci.devices.vendors import VENDORS
from jaxci.standalone.ranks.output import first_failure

_GRANTED = re.compile(
    r"^jaxci: lease granted: devices=(\S*) waited=([0-9]+\.[0-9]+)(?:.* on=(\S+))?", re.MULTILINE
)
_FAILED = re.compile(r"^jaxci: lease failed: (.*)\n\Z", re.MULTILINE)
_USED = re.compile(r"^jaxci: lease used: (\w+) (\S+)$", re.MULTILINE)
_FILE = re.compile(r"^jaxci: lease file: (\w+) (/[^\0\n]*)$", re.MULTILINE)
_RANKS = re.compile(r"^jaxci: lease ranks: ([0-9]{1,4})$", re.MULTILINE)
_COMPUTATION = re.compile(r"^([0-9]{1,4}):([0-9]{1,4}):(\S+)$", re.MULTILINE)
_REFUSED = re.compile(r"^jaxci: lease refused: (.*)", re.MULTILINE)
_ENDED = re.compile(r"^jaxci: lease ended: signal=([0-9]{1,2})\n\Z", re.MULTILINE)
_OUT_OF_MEMORY = (
    "RESOURCE_EXHAUSTED",
    "_STATUS_ALLOC_FAILED",
    " 'out of memory'",  # NCCL and RCCL quote the runtime's words.
    "failed: out of memory",  # So do jaxlib's kernels.
    # A library that cannot allocate its handle calls that an internal error, or uninitialised.
    "Create(&handle) failed",
    *(text for vendor in VENDORS.values() for text in vendor.out_of_memory_messages),
)
_DEVICE_ERRORS = [text for vendor in VENDORS.values() for text in vendor.error_messages]


class LeaseLog(NamedTuple):
    devices: tuple[str, ...] = ()
    waited: float = 0.0
    still_waiting: bool = False
    refusal: str = ""
    signal: int = 0
    out_of_memory: bool = False
    device_error: bool = False
    platform: str = ""  # What JAX was told to use, or "any" if the test may choose.
    failure: str = ""  # Why the launcher failed a test, whatever its own status.
    paused: bool = False
    used: tuple[tuple[str, str], ...] = ()  # Such as ("jaxlib", "0.10.2") or ("backend", "cuda").
    files: tuple[tuple[str, str], ...] = ()  # The digest and path of libraries outside Bazel.
    without_device: bool = False
    ranks: int = 0
    failed_rank: str = ""  # Which rank failed first, and how.

    def values(self, kind: str) -> tuple[str, ...]:
        return tuple(value for each, value in self.used if each == kind)

    def computations(self) -> dict[str, list[tuple[int, str]]]:
        """For each rank that computed: how many processes a backend spanned, and its name."""
        found: dict[str, list[tuple[int, str]]] = {}
        for rank, processes, backend in _COMPUTATION.findall("\n".join(self.values("rank"))):
            found.setdefault(rank, []).append((int(processes), backend))
        return found


def read_lease_log(head: str, tail: str) -> LeaseLog:
    """`head` and `tail` are the two ends of the log, and may overlap."""
    granted, ended = _GRANTED.search(head), _ENDED.search(tail)
    refused = None if granted else _REFUSED.search(head)
    ranks = _RANKS.search(head)
    return LeaseLog(
        devices=tuple(filter(None, granted[1].split(","))) if granted else (),
        waited=float(granted[2]) if granted else 0.0,
        still_waiting=not granted and not refused and "\njaxci: lease waiting: " in head,
        refusal=refused[1] if refused else "",
        signal=int(ended[1]) if ended else 0,
        out_of_memory=any(sign in head or sign in tail for sign in _OUT_OF_MEMORY),
        device_error=any(sign in head or sign in tail for sign in _DEVICE_ERRORS),
        platform=granted[3] or "" if granted else "",
        failure="".join(_FAILED.findall(tail)),
        paused=any("jaxci: lease paused: " in end for end in (head, tail)),
        used=tuple(_USED.findall(tail)),
        files=tuple(_FILE.findall(tail)),
        without_device=bool(granted and not granted[1]),
        ranks=int(ranks[1]) if ranks else 0,
        failed_rank=first_failure(tail) if ranks else "",
    )
