"""Processes that hold device memory."""

import re

from hardware.commands import jaxci, program


def leased_holder(mib, *options):
    return jaxci("exec", *options, "--", *program("hold.py", mib))


def holding(process):
    """The MiB that it has filled and its process id, or None if it is not that far."""
    status = process.status  # Before its output, which is complete once it has ended.
    found = re.search(r"^holding (\d+) (\d+)\n", process.stdout, re.MULTILINE)
    assert found or status is None, f"exit {status} from {process.title}"
    return found and (int(found[1]), int(found[2]))


def is_waiting(process):
    return "waiting for devices" in process.stderr and not holding(process)


def start_holder(run, command, **variables):
    process = run.start(command, **variables)
    run.wait_until(lambda: holding(process), "a process to fill its memory")
    return process


def wait_for_idle(run, device):
    """The driver may still be freeing what the check before this one held."""
    if device.is_gpu:
        limit = device.share(12)
        run.wait_until(lambda: int(run(device.memory_query()).stdout) < limit, "an idle card")
