"""What to lease, and how to show it to a command."""

from .ledger import Lease
from .placement import LeaseRequest, Share
from .visibility import confine


class DeviceShare(Share):
    """A share, and what a command must be told. `alone` says that no other process is there."""

    def __init__(
        self, device: str, capacity: int, memory: int, slots: int, selector: str, alone: bool
    ) -> None:
        super().__init__(device, capacity, memory, slots)
        self.selector = selector
        self.alone = alone

    def fields(self) -> tuple[str, int, int, int, str, bool]:
        return self.device, self.capacity, self.memory, self.slots, self.selector, self.alone


class LeaseSpec:
    """Any `count` of `offers`. `need` is the same in words."""

    def __init__(self, accelerator: str, need: str, count: int, offers: list[DeviceShare]) -> None:
        self.accelerator = accelerator
        self.need = need
        self.count = count
        self.offers = offers

    def fields(self) -> tuple[str, str, int, list[tuple[str, int, int, int, str, bool]]]:
        """A form that `marshal` can store."""
        return self.accelerator, self.need, self.count, [offer.fields() for offer in self.offers]

    def is_shared(self) -> bool:
        """Whether another lease may be on a device that this gets."""
        return any(offer.slots > 1 for offer in self.offers)

    def without(self, ids: list[str]) -> "LeaseSpec":
        offers = [offer for offer in self.offers if offer.id not in ids]
        return LeaseSpec(self.accelerator, self.need, self.count, offers)

    def inside(self, lease: Lease) -> "LeaseSpec":
        """The same on the devices of a lease that is already held, so it never has to wait."""
        offers = [
            DeviceShare(f"{lease.name}/{o.id}", *o.fields()[1:]) for o in self._granted(lease)
        ]
        return LeaseSpec(self.accelerator, self.need, self.count, offers)

    def request(self, owner: str) -> LeaseRequest:
        return LeaseRequest(self.count, list(self.offers), owner)

    def ids(self, lease: Lease) -> list[str]:
        return [offer.id for offer in self._granted(lease)]

    def environment(self, lease: Lease, inherited: dict[str, str]) -> dict[str, str]:
        offers = self._granted(lease)
        selectors, alone = [o.selector for o in offers], all(o.alone for o in offers)
        result = confine(inherited, self.accelerator, self.ids(lease), selectors, alone)
        result["JAXCI_LEASE"] = lease.name
        return result

    def _granted(self, lease: Lease) -> list[DeviceShare]:
        return [self.offers[index] for index in lease.chosen]
