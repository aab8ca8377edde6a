"""Helpers for vendors: errors of a device tool, and parsing a visibility variable."""

from collections.abc import Sequence

from jaxci.errors import MachineError
from jaxci.host.process import Environment, ProcessResult
from jaxci.model import Device


def failure(tool: str, result: ProcessResult) -> MachineError:
    return MachineError(
        f"{tool} failed ({result.explain()}).",
        "Repair the driver, or reboot if it was just upgraded. "
        "To run on the CPU on purpose, set JAXCI_ACCELERATOR=simulated.",
    )


def unreadable(tool: str, output: str) -> MachineError:
    return failure(tool, ProcessResult(None, "", f"it printed {output.strip()[:300]!r}"))


def remote_selection(variable: str) -> str:
    """A `remote_select_command` that keeps to the devices which the service assigned, if it did."""
    return (
        f'[ -z "$ids" ] || ids=$(echo "${{{variable}-$ids}}" | cut -d, -f1-$n); '
        f'export {variable}="$ids"; '
    )


def whole_number(text: object) -> int | None:
    """None for [N/A], [Insufficient Permissions] and the like."""
    return int(text) if isinstance(text, str) and text.isascii() and text.isdigit() else None


def visible(
    devices: Sequence[Device],
    environment: Environment,
    variable: str,
    ordinals: Sequence[Device | None] | None = None,
) -> tuple[list[Device], list[str]]:
    """The devices that a variable lists, in its order, and notices about it.

    As in the vendors' runtimes, the list ends at the first entry that names no device.
    """
    if variable not in environment:
        return list(devices), []
    chosen: list[Device] = []
    entries = [entry.strip() for entry in environment[variable].split(",")]
    for entry in entries if any(entries) else []:
        device = _named(entry, devices, devices if ordinals is None else ordinals)
        if device is None:
            notice = f"{variable} has {entry!r}, which names no one device; the list ends there"
            return chosen, [notice]
        if device not in chosen:
            chosen.append(device)
    return chosen, [] if chosen else [f"{variable} is set and empty, which hides every device"]


def _named(
    entry: str, devices: Sequence[Device], ordinals: Sequence[Device | None]
) -> Device | None:
    if (ordinal := whole_number(entry)) is not None:
        return ordinals[ordinal] if ordinal < len(ordinals) else None
    matches = [d for d in devices if entry and d.selector.lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 else None
