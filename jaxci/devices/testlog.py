"""What a test's log says about its lease and its devices."""

import re
from typing import NamedTuple

_GRANTED = re.compile(r"^jaxci: lease granted: devices=(\S+) waited=([0-9]+\.[0-9]+)", re.MULTILINE)
_REFUSED = re.compile(r"^jaxci: lease refused: (.*)", re.MULTILINE)
_ENDED = re.compile(r"^jaxci: lease ended: signal=([0-9]{1,2})\n\Z", re.MULTILINE)
_OUT_OF_MEMORY = (
    "RESOURCE_EXHAUSTED",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUDA out of memory",
    "CUDA error: out of memory",
    "cudaErrorMemoryAllocation",
    "_STATUS_ALLOC_FAILED",
    "hipErrorOutOfMemory",
    "HIP_ERROR_OutOfMemory",
)
_DEVICE_ERRORS = ("CUDA_ERROR_", "cudaError", "hipError", "HIP_ERROR_")


class LeaseLog(NamedTuple):
    devices: tuple[str, ...] = ()
    waited: float = 0.0
    still_waiting: bool = False
    refusal: str = ""
    signal: int = 0
    out_of_memory: bool = False
    device_error: bool = False


def read_lease_log(head: str, tail: str) -> LeaseLog:
    """`head` and `tail` are the two ends of the log, and may overlap."""
    granted, ended = _GRANTED.search(head), _ENDED.search(tail)
    refused = None if granted else _REFUSED.search(head)
    return LeaseLog(
        devices=tuple(granted[1].split(",")) if granted else (),
        waited=float(granted[2]) if granted else 0.0,
        still_waiting=not granted and not refused and "\njaxci: lease waiting: " in head,
        refusal=refused[1] if refused else "",
        signal=int(ended[1]) if ended else 0,
        out_of_memory=any(sign in head or sign in tail for sign in _OUT_OF_MEMORY),
        device_error=any(sign in head or sign in tail for sign in _DEVICE_ERRORS),
    )
