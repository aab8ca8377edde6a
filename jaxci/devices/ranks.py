"""The lease spec for a need that may have several processes."""

from msgspec.structs import replace

from jaxci.devices.pool import Pool
from jaxci.errors import MachineError
from jaxci.model import Need
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.text import plural

MAX_LOCAL_RANKS = 128  # Each takes five of the runner's 1,024 descriptors.


def lease_spec(pool: Pool, need: Need) -> LeaseSpec:
    """One request for the devices of all ranks. Raises MachineError if it can never be met.

    No two ranks get the same device, which NCCL refuses.
    """
    if not need.has_ranks:
        return pool.spec_for(need)
    count, available = rank_count(pool, need), len(pool.group())
    each = need.devices or max(1, available // count)
    if count > 1 and pool.vendor.one_or_all:
        raise cannot_join(pool)
    if count > MAX_LOCAL_RANKS:
        raise MachineError(
            f"It needs {count} processes, and one machine takes at most {MAX_LOCAL_RANKS}.",
            "Ask for fewer, or use more nodes.",
        )
    if None in (need.processes, need.devices) and pool.inventory.lost:
        pool.spec_for(Need(devices=None))  # Refuses, since "all" would now be fewer.
    if count * each > available and not pool.inventory.lost:
        raise MachineError(
            f"It needs {plural(count, 'process', 'processes')} with {plural(each, 'device')} each, "
            f"and at most {available} can be used together here: {pool.inventory.describe()}.",
            "Ask for fewer, or use a larger machine. JAXCI_ACCELERATOR_COUNT sets the number of "
            "simulated devices.",
        )
    whole = pool.spec_for(replace(need, devices=count * each))
    visibility = pool.vendor.visibility(whole.count // count)
    return LeaseSpec(visibility, str(need), whole.count, whole.candidates, count)


def cannot_join(pool: Pool) -> MachineError:
    """The error for devices, such as TPUs, whose runtime must know how processes are wired."""
    return MachineError(
        f"jaxci cannot join {pool.inventory.accelerator} devices across processes.",
        "Ask for all devices in one process, and start the others from that.",
    )


def rank_count(pool: Pool, need: Need) -> int:
    """The number of ranks. "all" means at least two, unless the machine can never run two."""
    if need.processes is not None:
        return need.processes
    if pool.vendor.one_or_all or pool.has_one_device():
        return 1
    return max(2, len(pool.group()) // (need.devices or 1))
