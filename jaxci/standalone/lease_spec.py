"""Which devices a command may lease, and the environment that it gets with them."""

from .ledger import Lease
from .placement import LeaseRequest, Share
from .visibility import Visibility

_DEFAULT_PERCENT = 75  # The most of a device that JAX allocates, with or without preallocation.
# JAX refuses the two together, and its own tests set the first.
_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")


class DeviceShare(Share):
    """A share with the device's selector. `alone` says that no other process uses the device.

    `percent` is how much of the device's whole memory was asked for, or 0 if that is unknown.
    """

    def __init__(
        self,
        device: str,
        capacity: int,
        memory: int,
        slots: int,
        selector: str,
        alone: bool,
        percent: int,
    ) -> None:
        super().__init__(device, capacity, memory, slots)
        self.selector = selector
        self.alone = alone
        self.percent = percent

    def fields(self) -> tuple[str, int, int, int, str, bool, int]:
        share = self.device, self.capacity, self.memory, self.slots
        return *share, self.selector, self.alone, self.percent


class LeaseSpec:
    """Asks for any `count` of the candidate shares. `need` describes it, as in `1x2GiB`.

    With `ranks`, that many processes divide the devices, and `visibility` is that of each.
    """

    def __init__(
        self,
        visibility: Visibility,
        need: str,
        count: int,
        candidates: list[DeviceShare],
        ranks: int = 0,
    ) -> None:
        self.visibility = visibility
        self.accelerator = visibility.accelerator
        self.need = need
        self.count = count
        self.candidates = candidates
        self.ranks = ranks

    def fields(self) -> tuple[object, ...]:
        """The spec in a form that `marshal` can store."""
        candidates = [share.fields() for share in self.candidates]
        return self.visibility.fields(), self.need, self.count, candidates, self.ranks

    def is_shared(self) -> bool:
        """Whether another lease may use a device at the same time."""
        return any(share.slots > 1 for share in self.candidates)

    def without(self, ids: list[str]) -> "LeaseSpec":
        candidates = [share for share in self.candidates if share.id not in ids]
        return LeaseSpec(self.visibility, self.need, self.count, candidates, self.ranks)

    def inside(self, lease: Lease) -> "LeaseSpec":
        """This spec, nested in a lease that is already held, so that it never has to wait."""
        candidates = [
            DeviceShare(f"{lease.name}/{share.id}", *share.fields()[1:])
            for share in self.granted(lease)
        ]
        return LeaseSpec(self.visibility, self.need, self.count, candidates, self.ranks)

    def request(self, owner: str) -> LeaseRequest:
        return LeaseRequest(self.count, list(self.candidates), owner)

    def ids(self, lease: Lease) -> list[str]:
        return [share.id for share in self.granted(lease)]

    def environment(self, lease: Lease, inherited: dict[str, str]) -> dict[str, str]:
        shares = self.granted(lease)
        selectors, alone = [s.selector for s in shares], all(s.alone for s in shares)
        result = self.visibility.apply(inherited, self.ids(lease), selectors, alone)
        result["JAXCI_LEASE"] = lease.name
        percent = max([share.percent for share in shares])
        if percent > _DEFAULT_PERCENT and not any(map(result.get, _FRACTIONS)):
            result[_FRACTIONS[0]] = str(percent / 100)
            # Taken at once, that much would leave nothing for the vendor's libraries.
            result["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        return result

    def granted(self, lease: Lease) -> list[DeviceShare]:
        return [self.candidates[index] for index in lease.chosen]
