"""Decides which waiting requests get which devices. Pure: no files, no clock."""

TYPE_CHECKING = False  # The real one would import typing.
if TYPE_CHECKING:
    from collections.abc import Iterator

# A request that does not fit lets others that arrived with it go first, which keeps devices
# busy. Against every later arrival it reserves its devices, so it cannot starve.
TOGETHER_TICKETS = 256
TOGETHER_SECONDS = 3.0


class Share:
    """What a request would take of one device. `slots` caps the leases there; 1 is exclusive."""

    def __init__(self, device: str, capacity: int, memory: int, slots: int) -> None:
        self.device = device
        self.capacity = capacity
        self.memory = memory
        self.slots = slots

    @property
    def id(self) -> str:
        """The physical device. Inside another lease, `device` starts with that lease's name."""
        return self.device.rpartition("/")[2]


class LeaseRequest:
    """Asks for any `count` of `shares`, all at once. Never holding a part rules out deadlock."""

    def __init__(self, count: int, shares: list[Share], owner: str = "") -> None:
        self.count = count
        self.shares = shares
        self.owner = owner
        self.name = ""
        self.ticket = 0
        self.arrived = 0.0

    def arrived_with(self, later: "LeaseRequest") -> bool:
        return (
            later.ticket - self.ticket <= TOGETHER_TICKETS
            and later.arrived - self.arrived <= TOGETHER_SECONDS
        )


class Load:
    """The leases, memory and tightest cap on each device."""

    def __init__(self) -> None:
        self._devices: dict[str, tuple[int, int, int]] = {}

    def _of(self, share: Share) -> tuple[int, int, int]:
        return self._devices.get(share.device, (0, 0, share.slots))

    def add(self, request: LeaseRequest, chosen: list[int]) -> None:
        for index in chosen:
            share = request.shares[index]
            leases, memory, slots = self._of(share)
            self._devices[share.device] = leases + 1, memory + share.memory, min(slots, share.slots)

    def best(self, request: LeaseRequest) -> tuple[list[int], bool]:
        """The least loaded shares for a request, and whether all of them fit now."""
        ranked = []
        for index, share in enumerate(request.shares):
            leases, memory, slots = self._of(share)
            full = leases >= min(slots, share.slots) or memory + share.memory > share.capacity
            ranked.append((full, leases, memory - share.capacity, index))
        chosen = sorted(ranked)[: request.count]
        fits = len(chosen) == request.count and not chosen[-1][0]
        return sorted([rank[-1] for rank in chosen]), fits


def grants(
    load: Load, queues: "list[Iterator[LeaseRequest]]"
) -> list[tuple[LeaseRequest, list[int]]]:
    """The requests that may start now, each with its shares.

    A queue holds equal requests in ticket order. If one does not fit, neither does any behind
    it, so the rest are never read and a pass costs the same however many wait.
    """
    granted = []
    overtaken: list[LeaseRequest] = []
    heads = {request: queue for queue in queues if (request := next(queue, None))}
    while heads:
        request = min(heads, key=lambda head: head.ticket)
        queue = heads.pop(request)
        while overtaken and not overtaken[0].arrived_with(request):
            overdue = overtaken.pop(0)
            load.add(overdue, load.best(overdue)[0])
        chosen, fits = load.best(request)
        if not fits:
            overtaken.append(request)
            continue
        load.add(request, chosen)
        granted.append((request, chosen))
        if following := next(queue, None):
            heads[following] = queue
    return granted
